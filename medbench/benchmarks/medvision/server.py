"""A model behind an OpenAI-compatible chat endpoint."""

import base64
import io
import json
import os
import random
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from PIL import Image

from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.benchmarks.medvision.prompts import Space
from medbench.errors import MedbenchError

FRAMEWORK = "server"
KEY_VARIABLE = "OPENAI_API_KEY"
FIRST_PAUSE_S, _LONGEST_PAUSE_S, _LONGEST_RETRY_AFTER_S = 1.0, 60.0, 3600.0
_PASSING = (408, 409, 425, 429, 500, 502, 503, 504, 529)
_REFUSING, _MOST_REFUSALS_IN_A_ROW = (400, 413, 422), 10
_LARGEST_REPLY_BYTES = 64_000_000
_SHORTEST_SECRET = 8  # a placeholder such as EMPTY or 1 is no secret, and may be part of an answer
_RESUME = "The answers so far are kept, and the same command continues from them."


def endpoint(base_url: str | None) -> str:
    """The messages never repeat the URL, in case it holds a secret."""
    if base_url is None:
        raise MedbenchError('An openai: model needs base_url, as in "http://localhost:8000/v1". There is no default.')
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise MedbenchError('base_url is not an http or https address. Give one such as "http://localhost:8000/v1".')
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise MedbenchError(f"base_url is recorded with the run, so it takes no password or query. Set {KEY_VARIABLE}.")
    return base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"


class _Passing(Exception):
    """A failure that may pass, with the seconds that the server asked us to wait."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _Refused(MedbenchError):
    """Of one question, as by a content filter. The others may still be answered."""


class ServedModel:
    """A request that keeps failing stops the run. It never counts as the model's failure to answer."""

    parameters = None

    def __init__(self, params: MedVisionParameters) -> None:
        self._params, self._url = params, endpoint(params.base_url)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MedbenchError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._stopped, self._quiet_until = threading.Event(), 0.0
        self.refusals: dict[str, MedbenchError] = {}

    def view(self, space: Space) -> Space:
        return (self._params.size, self._params.size) if self._params.size else space

    def answers(self, asks: Iterable[tuple[str, str, Image.Image]]) -> Iterator[tuple[str, str]]:
        """As they arrive. After a failure, those under way are still collected."""
        asks, failure, most = iter(asks), None, self._params.concurrency
        running: dict[Future[str], str] = {}
        in_a_row, pool = 0, ThreadPoolExecutor(most)
        try:
            while True:
                try:
                    for key, prompt, image in islice(asks, 0 if failure else most - len(running)):
                        running[pool.submit(self._ask, key, prompt, image)] = key
                except MedbenchError as error:
                    failure = error
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    key = running.pop(future)
                    try:
                        yield key, future.result()
                        in_a_row = 0
                    except _Refused as error:
                        self.refusals[key], in_a_row = error, in_a_row + 1
                        if in_a_row >= _MOST_REFUSALS_IN_A_ROW and not self._params.count_refusals:
                            failure = failure or error
                    except MedbenchError as error:
                        failure = failure or error
                        self._stopped.set()
        finally:
            self._stopped.set()
            pool.shutdown(wait=False)
        if self.refusals and not self._params.count_refusals and (failure is None or isinstance(failure, _Refused)):
            remedy = f"If only these {len(self.refusals)} are at fault, count_refusals=true scores them as unanswered."
            raise MedbenchError(f"{next(iter(self.refusals.values()))} {remedy}")
        if failure:
            raise failure

    def _ask(self, key: str, prompt: str, image: Image.Image) -> str:
        png = io.BytesIO()
        image.save(png, "PNG")
        address = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": prompt}]
        body = {"model": self._params.model_name, "messages": [{"role": "user", "content": content}]}
        options = {"max_tokens": self._params.max_tokens, "temperature": 0, "stream": False}
        cause, resume_at = "another request failed", 0.0
        for attempt in range(self._params.retries + 1):
            # One request's Retry-After holds back all of them.
            while (left := max(resume_at, self._quiet_until) - time.monotonic()) > 0:
                if self._stopped.wait(left):
                    raise MedbenchError(f"{key} was given up: {cause}. {_RESUME}")
            try:
                return self._post(body | options, key)
            except _Passing as failure:
                cause, pause = str(failure), min(_LONGEST_PAUSE_S, FIRST_PAUSE_S * 2**attempt)
                resume_at = time.monotonic() + pause * random.uniform(0.5, 1)
                if (failure.retry_after or 0) > _LONGEST_RETRY_AFTER_S:
                    raise MedbenchError(f"{self._url} asks to wait {failure.retry_after:.0f} s. {_RESUME}") from None
                self._quiet_until = max(self._quiet_until, time.monotonic() + (failure.retry_after or 0))
        raise MedbenchError(f"{self._url} did not answer {key} in {self._params.retries + 1} tries: {cause}. {_RESUME}")

    def _post(self, body: dict[str, Any], key: str) -> str:
        """Other libraries' exceptions hold the request and its key, so none is passed on."""
        timeout, content = self._params.timeout, bytearray()
        deadline = time.monotonic() + timeout
        try:
            # A redirect could carry the images and the key to another host.
            with requests.post(
                self._url, json=body, auth=self._sign, timeout=timeout, stream=True, allow_redirects=False
            ) as reply:
                while piece := reply.raw.read1(1 << 16, decode_content=True):
                    content += piece
                    if time.monotonic() > deadline or len(content) > _LARGEST_REPLY_BYTES:
                        raise _Passing(f"the reply did not end within {timeout:g} s and 64 MB")
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise _Passing(f"no reply within {timeout:g} s") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _Passing(f"the connection failed ({type(error).__name__})") from None
        if reply.status_code == 200 and (text := _text_in(bytes(content))) is not None:
            return self._redacted(text) if len(self._key) >= _SHORTEST_SECRET else text
        if reply.status_code in (401, 403):
            # Such a reply tends to quote part of the key.
            raise MedbenchError(
                f"{self._url} refused access (HTTP {reply.status_code}). Check {KEY_VARIABLE}. {_RESUME}"
            )
        words = " ".join(self._redacted(content.decode(errors="replace")).split())[:200]
        said = f"HTTP {reply.status_code}, {''.join(filter(str.isprintable, words)) or 'with no text'}"
        if reply.status_code == 200:
            raise _Passing(f"the reply is no chat completion ({said})")
        if reply.status_code in _PASSING:
            raise _Passing(said, _seconds(reply.headers.get("Retry-After", "")))
        kind = _Refused if reply.status_code in _REFUSING else MedbenchError
        raise kind(f"{self._url} refused {key} ({said}). Check base_url and the model's name. {_RESUME}")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _redacted(self, text: str) -> str:
        for spelling in filter(None, (self._key, json.dumps(self._key)[1:-1].replace("/", "\\/"))):
            text = text.replace(spelling, "[key]")
        return text


def _text_in(reply: bytes) -> str | None:
    """A null content, as when a model only reasoned or refused, is an empty answer."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads(reply)["choices"][0]["message"].get("content") or ""
        return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
    return None


def _seconds(retry_after: str) -> float | None:
    """The header gives either seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, TypeError, OverflowError):
        when = parsedate_to_datetime(retry_after)
        return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return None

"""Fetching files into the cache with pooch. A file takes its name only once it has passed its check."""

import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event

import requests
from tqdm import tqdm

from medbench import files, settings
from medbench.errors import Unavailable, listing

TIMEOUT_SECONDS = 20.0
_RETRIES, _CONNECTIONS, _MOST_NAMED = 2, 4, 3
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)
_PARTIAL_CONTENT, _NOTHING_LEFT = 206, 416


@dataclass(frozen=True)
class Remote:
    """A publisher's file. `name` is its path in a mirror, in the cache and in a data folder alike.

    `fault` says what is wrong with a copy, and is empty for a good one.
    """

    name: str
    url: str
    fault: Callable[[Path], str]

    @property
    def cached(self) -> Path:
        return settings.cache_folder() / self.name


class _Hopeless(Exception):
    """A failure that another attempt would repeat. pooch tries again only after a ValueError or one from requests."""


def mismatch(digests: str, path: Path) -> str:
    """Return a fault unless the file has one of these digests: "md5:" and its MD5, or the start of its SHA-256."""
    for algorithm, _, digest in (each.rpartition(":") for each in digests.split()):
        if files.checksum(path, algorithm or "sha256").startswith(digest):
            return ""
    return "the file is incomplete or altered, as its checksum shows"


def download(
    remotes: Sequence[Remote], title: str, megabytes: float, licence: str, most: float = math.inf
) -> list[Path]:
    """Return the files in the cache, after fetching those that it lacks. `megabytes` and `most` are for the whole."""
    if missing := [each for each in remotes if not each.cached.is_file() or each.fault(each.cached)]:
        damaged = listing(each.cached for each in missing if each.cached.is_file())
        before = f"Cut or altered, and so not used: {damaged}. " if damaged else ""
        size = f"{math.ceil(megabytes):,} MB"
        if megabytes > most:
            raise Unavailable(f'{title} takes {size}, and "auto" fetches at most {most:g} MB. Name it as dataset.')
        if settings.offline():
            message = f"{before}{title} is not on disk and MEDBENCH_OFFLINE is set. {_remedy(missing, title)}"
            raise Unavailable(f"{message}, or unset that.", download={"name": title, "switch": "MEDBENCH_OFFLINE"})
        print(f"{before}Downloading {title}: up to about {size}. Licence: {licence}.", file=sys.stderr)
        _fetch_all(missing, title)
    return [each.cached for each in remotes]


def _remedy(missing: Sequence[Remote], title: str) -> str:
    named = listing((f"{each.url} as {each.name}" for each in missing), _MOST_NAMED)
    rest = f" (`medbench data files {title}` lists them)" if len(missing) > _MOST_NAMED else ""
    return f"Fetch {named}{rest} into a folder that MEDBENCH_DATA names"


def _fetch_all(missing: Sequence[Remote], title: str) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")  # it would print the address, which may hold a mirror's password
    folder, mirror, stopped = settings.cache_folder() / Path(missing[0].name).parts[0], settings.mirror(), Event()

    def fetch(remote: Remote) -> None:
        target, url = remote.cached, f"{mirror}/{remote.name}" if mirror else remote.url
        if target.is_file() and not remote.fault(target):  # another process has fetched it meanwhile
            return
        source = pooch.Pooch(target.parent, "", {target.name: None}, {target.name: url}, _RETRIES)
        with files.writing(target):
            target.unlink(missing_ok=True)
            try:
                source.fetch(target.name, downloader=partial(_attempt, remote, session, advance))
            except (_Hopeless, ValueError, requests.RequestException) as error:
                left = [remote, *(each for each in missing if each is not remote and not each.cached.exists())]
                cause = f"Could not download {remote.name}{' from MEDBENCH_MIRROR' if mirror else ''}: {_cause(error)}"
                raise Unavailable(f"{cause}. {_remedy(left, title)}, or try again later.") from None

    def advance(count: int) -> None:
        if stopped.is_set():
            raise _Hopeless("it was stopped")
        bar.update(count)

    with (
        files.locked(folder / ".lock", f"downloading to {folder}"),
        requests.Session() as session,
        tqdm(desc=title, unit="B", unit_scale=True, leave=False, delay=2, mininterval=1) as bar,
        ThreadPoolExecutor(_CONNECTIONS) as pool,
    ):
        for left_by_a_kill in folder.rglob("tmp????????"):
            left_by_a_kill.unlink()
        try:
            list(pool.map(fetch, missing))
        finally:
            stopped.set()  # or Ctrl-C would wait for the end of a large file


def _attempt(
    remote: Remote, session: requests.Session, advance: Callable[[int], None], url: str, output: str, _: object
) -> None:
    """pooch's own downloader starts afresh each time. This one goes on from the bytes that have arrived."""
    begun = remote.cached.with_name(f".{remote.cached.name}.begun")
    # A range of compressed bytes would not continue the file.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={begun.stat().st_size}-"} if begun.exists() else {})
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.ok:
            with begun.open("ab" if response.status_code == _PARTIAL_CONTENT else "wb") as file:
                for chunk in response.iter_content(1 << 16):
                    advance(file.write(chunk))
        elif response.status_code != _NOTHING_LEFT or not begun.exists():
            failure = ValueError if response.status_code in _RETRIED_STATUSES else _Hopeless
            raise failure(f"the server answered {response.status_code} {response.reason}")
    if fault := remote.fault(begun):
        with begun.open("rb") as file:
            is_page = file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
        begun.unlink()
        raise _Hopeless("the server sent a web page, such as a proxy's login form") if is_page else ValueError(fault)
    begun.replace(output)


def _cause(error: Exception) -> str:
    """Return the failure in our own words, since those of requests repeat the address."""
    match error:
        case requests.exceptions.ChunkedEncodingError():
            return "the connection closed before the file was complete"
        case requests.exceptions.SSLError():
            return "the server's certificate was not accepted (see REQUESTS_CA_BUNDLE)"
        # A stall in the body arrives as a ConnectionError, not as a Timeout.
        case requests.RequestException() if "timed out" in str(error):
            return f"the server sent nothing for {TIMEOUT_SECONDS:g} s"
        case requests.RequestException():
            return "the server could not be reached"
    return str(error)

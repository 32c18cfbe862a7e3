"""Fetching a file with pooch, which gives it its name only once its checksum is right."""

import re
from pathlib import Path

import requests
from tqdm import tqdm

from medbench import files, settings
from medbench.errors import Unavailable

TIMEOUT_SECONDS = 20.0
_RETRIES = 2
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


class _Hopeless(Exception):
    """A failure that another attempt would repeat. pooch tries again only after a ValueError or one from requests."""


def download(url: str, target: Path, md5: str) -> Path:
    """Return `target`, after fetching it from `url` unless it already has this checksum."""
    import pooch

    without_password = re.sub(r"//[^/]*@", "//", url)
    remedy = f"Fetch {without_password} another way and put it in a folder named by MEDBENCH_DATA"
    if settings.offline():
        message = f"{target.name} is not on disk and MEDBENCH_OFFLINE is set. {remedy}, or unset that."
        raise Unavailable(message, download={"name": target.name, "switch": "MEDBENCH_OFFLINE"})

    def fetch(address: str, partial: str, owner: pooch.Pooch) -> None:
        Path(partial).unlink()  # pooch makes it readable by its owner alone, and a cache may be shared
        with tqdm(desc=target.name, total=1, unit="B", unit_scale=True, leave=False, mininterval=1) as bar:
            options = {"timeout": TIMEOUT_SECONDS, "hooks": {"response": _refuse_lasting_status}}
            pooch.HTTPDownloader(bar, chunk_size=1 << 16, **options)(address, partial, owner)
        with Path(partial).open("rb") as file:
            if file.read(1000).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                raise _Hopeless("the server sent a web page, such as a proxy's login form")

    pooch.get_logger().setLevel("WARNING")  # it would print the address
    source = pooch.Pooch(target.parent, "", {target.name: f"md5:{md5}"}, {target.name: url}, _RETRIES)
    with files.locked(target.parent / ".lock", f"downloading to {target.parent}"), files.writing(target):
        for left_by_a_kill in target.parent.glob("tmp????????"):
            left_by_a_kill.unlink()
        try:
            source.fetch(target.name, downloader=fetch)
        except (_Hopeless, ValueError, requests.RequestException) as error:
            message = f"Could not download {target.name}: {_cause(error)}. {remedy}, or try again later."
            raise Unavailable(message) from None
    return target


def _refuse_lasting_status(response: requests.Response, **_: object) -> None:
    if not response.ok and response.status_code not in _RETRIED_STATUSES:
        raise _Hopeless(f"the server answered {response.status_code} {response.reason}")


def _cause(error: Exception) -> str:
    """Return the failure in our own words, since those of requests repeat the address."""
    match error:
        case _Hopeless():
            return str(error)
        case requests.HTTPError(response=requests.Response() as response):
            return f"the server answered {response.status_code} {response.reason}"
        case requests.exceptions.ChunkedEncodingError():
            return "the connection closed before the file was complete"
        case requests.exceptions.SSLError():
            return "the server's certificate was not accepted (see REQUESTS_CA_BUNDLE)"
        # A stall in the body arrives as a ConnectionError, not as a Timeout.
        case requests.RequestException() if "timed out" in str(error):
            return f"the server sent nothing for {TIMEOUT_SECONDS:g} s"
        case requests.RequestException():
            return "the server could not be reached"
    return "the file is incomplete or altered, as its MD5 shows"

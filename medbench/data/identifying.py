"""What each listed image is, whatever its file is called: a digest of its pixels, its patient and its range."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from medbench import files, settings
from medbench.data.choices import Choices
from medbench.data.listing import Case
from medbench.errors import MedbenchError, Unavailable
from medbench.io.images import files_of, read_image
from medbench.source_code import code_digest

_MOST_READERS = 4  # each may hold a whole scan
_OUTLIER_SHARE = 0.001  # of an image's pixels, such as dead ones and burnt-in letters


class Contents(NamedTuple):
    """`peak` is the brightest value but for a few outliers. It is 0 in 8 bits, and -1 if signed or fractional."""

    digest: int = 0
    patient: str | None = None
    shape: Sequence[int] = ()
    peak: int = 0
    error: str = ""


def identify(cases: Sequence[Case], choices: Choices) -> list[Contents]:
    """Give each entry its digest, and its file's patient if it has no other. The answers are cached."""
    paths = [case.image for case in cases]
    key = files.fingerprint([(str(path), _stamps(path)) for path in paths], code_digest(__name__))
    stored = settings.cache_folder() / "contents" / f"{key[:32]}.json"
    if not (rows := files.read_json(stored).get("images")):
        with ThreadPoolExecutor(min(_MOST_READERS, settings.usable_cores())) as pool:
            rows = list(tqdm(pool.map(_contents, paths), "checking", len(paths), unit="image", leave=False, delay=2))
        files.write_text(stored, json.dumps({"images": rows}))
    found = [Contents(*row) for row in rows]
    for case, contents in zip(cases, found, strict=True):
        case.digest = contents.digest
        case.patient = case.patient or (None if choices.patient_column else contents.patient)
    return found


def _stamps(path: Path) -> list[tuple[int, ...]]:
    with suppress(OSError, MedbenchError):
        return [files.stamp(file) for file in files_of(path)]
    return []


def _contents(path: Path) -> Contents:
    try:
        scan = read_image(path)
    except Unavailable:
        raise
    except MedbenchError as error:
        return Contents(error=str(error))
    return Contents(scan.digest, scan.patient, scan.pixels.shape, _peak(scan.pixels))


def _peak(pixels: np.ndarray) -> int:
    if pixels.dtype == np.uint8 or pixels.ndim > 3:
        return 0
    if pixels.min() < 0 or pixels.max() > 2**16 - 1 or (pixels.dtype.kind == "f" and (pixels % 1).any()):
        return -1
    rank = max(pixels.size - 2 - int(_OUTLIER_SHARE * pixels.size), 0)
    return max(int(np.partition(pixels.ravel(), rank)[rank]), 1)

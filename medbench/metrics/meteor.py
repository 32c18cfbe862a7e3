"""METEOR 1.5 (Denkowski and Lavie, 2014). Its Java program aligns each report; the corpus formula is applied here."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from medbench.errors import Unavailable
from medbench.metrics.scorer import ratio

# The English parameters, and the worth of an exact, stem, synonym and paraphrase match.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_COUNTS, _CHUNKS = 23, 20
_ANNOUNCED = ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS")  # Java prints these among its answers
REMEDY = 'METEOR 1.5 needs Java on the PATH and `pip install "pycocoevalcap>=1.2"`'


def program() -> Path | None:
    package = find_spec("pycocoevalcap")
    folders = package.submodule_search_locations if package and shutil.which("java") else None
    return next((Path(folder) / "meteor" / "meteor-1.5.jar" for folder in folders or ()), None)


def alignment_counts(references: Sequence[Sequence[str]], reports: Sequence[str]) -> np.ndarray:
    """Per report: words and function words on each side, matches by kind, chunks, and matched words on each side."""
    if (jar := program()) is None:
        raise Unavailable(f"{REMEDY}. Without them, ask for meteor_exact.")
    java, numbers = _started(jar), []
    for texts, report in zip(references, reports, strict=True):
        # A line break or "|||" in a report would be read as part of the protocol.
        request = " ||| ".join(["SCORE", *(" ".join(text.replace("|||", "").split()) for text in (*texts, report))])
        try:
            assert java.stdin and java.stdout
            with suppress(BrokenPipeError):
                java.stdin.write(f"{request} \n".encode(errors="replace"))
                java.stdin.flush()
            answer = java.stdout.readline().decode(errors="replace")
            if not re.fullmatch(rf"([\d.E]+\s+){{{_COUNTS}}}", answer):
                raise Unavailable(
                    f"METEOR's Java program failed ({answer.strip()}). Check `java -version`, or ask for meteor_exact."
                )
        except BaseException:
            # An answer left unread would be taken for the next request's.
            java.kill()
            _started.cache_clear()
            raise
        numbers.append(answer.split())
    counts = np.array(numbers, float).reshape(-1, _COUNTS)
    # A report that matches whole, in one piece, has no fragmentation.
    counts[(counts[:, _CHUNKS] == 1) & (counts[:, :2] == counts[:, -2:]).all(axis=1), _CHUNKS] = 0
    return counts


@cache
def _started(jar: Path) -> "subprocess.Popen[bytes]":
    """Kept until this process ends, as it takes seconds to read its tables."""
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"]
    quiet = {name: value for name, value in os.environ.items() if name not in _ANNOUNCED}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=jar.parent, env=quiet, **pipes)


def corpus_score(sums: np.ndarray) -> np.ndarray:
    words, function_words = sums[:, :2], sums[:, 2:4]
    matches = np.einsum("rmc,m->rc", sums[:, 4:_CHUNKS].reshape(-1, 4, 4), _MATCH_WEIGHTS)
    matched = _DELTA * matches[:, :2] + (1 - _DELTA) * matches[:, 2:]
    precision, recall = ratio(matched, _DELTA * (words - function_words) + (1 - _DELTA) * function_words).T
    mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(sums[:, _CHUNKS], sums[:, -2:].mean(axis=1))
    return np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))

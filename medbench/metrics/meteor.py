"""METEOR 1.5 (Denkowski and Lavie, 2014). Its Java program aligns each report; the corpus formula is applied here."""

import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from medbench.errors import Unavailable
from medbench.metrics.scorer import ratio

# The English parameters, and the worth of an exact, stem, synonym and paraphrase match.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_COUNTS, _CHUNKS = 23, 20
REMEDY = 'METEOR 1.5 needs Java on the PATH and `pip install ".[meteor]"`'


def program() -> Path | None:
    package = find_spec("pycocoevalcap")
    folders = package.submodule_search_locations if package and shutil.which("java") else None
    return next((Path(folder) / "meteor" / "meteor-1.5.jar" for folder in folders or ()), None)


def alignment_counts(references: Sequence[Sequence[str]], reports: Sequence[str]) -> np.ndarray:
    """Per report: words and function words on each side, matches by kind, chunks, and matched words on each side."""
    if (jar := program()) is None:
        raise Unavailable(f"{REMEDY}. Without them, ask for meteor_exact.")
    # A line break or "|||" in a report would be read as part of the protocol.
    requests = "".join(
        " ||| ".join(["SCORE", *(" ".join(text.replace("|||", "").split()) for text in (*texts, report))]) + " \n"
        for texts, report in zip(references, reports, strict=True)
    )
    command = ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"]
    done = subprocess.run(
        command, cwd=jar.parent, input=requests.encode(errors="replace"), capture_output=True, check=False
    )
    numbers = done.stdout.split()
    if done.returncode or len(numbers) != _COUNTS * len(reports):
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise Unavailable(f"METEOR's Java program failed ({cause}). Check `java -version`, or ask for meteor_exact.")
    counts = np.array(numbers, float).reshape(-1, _COUNTS)
    # A report that matches whole, in one piece, has no fragmentation.
    counts[(counts[:, _CHUNKS] == 1) & (counts[:, :2] == counts[:, -2:]).all(axis=1), _CHUNKS] = 0
    return counts


def corpus_score(sums: np.ndarray) -> np.ndarray:
    words, function_words = sums[:, :2], sums[:, 2:4]
    matches = np.einsum("rmc,m->rc", sums[:, 4:_CHUNKS].reshape(-1, 4, 4), _MATCH_WEIGHTS)
    matched = _DELTA * matches[:, :2] + (1 - _DELTA) * matches[:, 2:]
    precision, recall = ratio(matched, _DELTA * (words - function_words) + (1 - _DELTA) * function_words).T
    mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(sums[:, _CHUNKS], sums[:, -2:].mean(axis=1))
    return np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))

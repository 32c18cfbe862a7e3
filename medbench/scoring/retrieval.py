"""Retrieval problems from a similarity matrix or from two sets of embeddings."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.data.classes import canonical
from medbench.errors import MedbenchError, listing, unknown
from medbench.io.archive import Archive
from medbench.io.table import INDEX, PATIENT_HEADERS, Table
from medbench.io.table_files import from_columns, read_npy, to_numpy
from medbench.metrics import retrieval
from medbench.metrics.retrieval import METRIC, Retrieval
from medbench.scoring.joining import LABEL_HEADERS, Ids, as_path, id_header, open_table, pair
from medbench.scoring.problem import Options, Problem

ARRAYS = ("similarity", "queries", "candidates")


def retrieval_problem(truth: Any, pred: Any, options: Options) -> Problem:
    source, arrays = _arrays(pred)
    matrices = {name: _matrix(arrays.pop(name), name, source) for name in ARRAYS if name in arrays}
    queries, pool = _sizes(matrices, source)
    own = from_columns(arrays, source) if arrays else None
    sheets = [sheet for sheet in (None if truth is None else open_table(truth, "truth", options), own) if sheet]
    for sheet in sheets:
        if len(sheet) != pool:
            raise MedbenchError(
                f"{sheet.source} has {len(sheet)} rows for {pool} candidates. Give one row per candidate."
            )
    ids = [Ids.of(sheet, header) for sheet in sheets if (header := id_header(sheet, options))]
    if len(ids) == 2:
        order, partner = pair(*ids)
        sheets[0] = sheets[0].take(order[np.argsort(partner)])
    labels = next((found for sheet in sheets if (found := _labels(sheet, options)) is not None), None)
    scorer = Retrieval(_blocks(matrices, queries, pool, source), labels, _metrics(options, pool, labels is not None))
    scorer.notes.append(f"{queries} queries, each ranking all {pool} candidates.")
    scorer.notes += ["Labels were paired with candidates by position."] * (truth is not None and len(ids) == 1)
    case_ids = np.array(ids[-1].values[:queries], object) if ids else None
    answers = None if labels is None else labels.tobytes()
    return Problem(scorer, case_ids, [sheet.take(np.arange(queries)) for sheet in sheets], answers)


def _arrays(pred: Any) -> tuple[str, dict[str, Any]]:
    if path := as_path(pred):
        if path.suffix.lower() == ".npz":
            archive = Archive(path, files.checksum(path))
            return str(path), {name: archive.read(name) for name in archive.names}
        return str(path), {"similarity": read_npy(path)}
    if isinstance(pred, tuple) and len(pred) == 2:
        return "pred", dict(zip(ARRAYS[1:], pred, strict=True))
    return "pred", dict(pred) if isinstance(pred, Mapping) else {"similarity": pred}


def _matrix(values: Any, name: str, source: str) -> np.ndarray:
    matrix = to_numpy(values, source)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise MedbenchError(f"{source}: {name} is {matrix.dtype} shaped {matrix.shape}. Give a matrix of numbers.")
    return matrix


def _sizes(matrices: dict[str, np.ndarray], source: str) -> tuple[int, int]:
    if "similarity" in matrices:
        queries, pool = matrices["similarity"].shape
    elif len(matrices) == 2 and matrices["queries"].shape[1] == matrices["candidates"].shape[1]:
        queries, pool = len(matrices["queries"]), len(matrices["candidates"])
    else:
        found = listing(f"{name} {matrix.shape}" for name, matrix in matrices.items()) or "neither"
        raise MedbenchError(f"{source} needs `similarity`, or `queries` and `candidates` of one width. It has {found}.")
    if queries > pool:
        raise MedbenchError(f"{source} has {queries} queries and {pool} candidates. Candidate i must be query i's own.")
    return queries, pool


def _blocks(matrices: dict[str, np.ndarray], queries: int, pool: int, source: str) -> Iterator[np.ndarray]:
    if "similarity" not in matrices:
        yield from retrieval.cosines(matrices["queries"], matrices["candidates"], source)
        return
    step = max(1, retrieval.NUMBERS_PER_BLOCK // pool)
    for start in range(0, queries, step):
        block = np.asarray(matrices["similarity"][start : start + step], float)
        if (wrong := ~np.isfinite(block).all(axis=1)).any():
            raise MedbenchError(
                f"{source}, row {start + wrong.argmax()} of similarity: a value is NaN or infinite. Compute it again."
            )
        yield block


def _labels(sheet: Table, options: Options) -> np.ndarray | None:
    """A number per candidate, equal for those whose label, or whole vector of labels, is equal."""
    taken = {INDEX, id_header(sheet, options), sheet.find(PATIENT_HEADERS, options.patient_column)}
    taken |= {sheet.find((), name) for name in options.by}
    label = sheet.find(LABEL_HEADERS, options.label_column)
    others = [header for header in sheet.columns if header not in taken]
    headers = (
        [label]
        if label
        else [name for name in others if not sheet.named or np.isin(sheet.numbers_or_nan(name), (0, 1)).all()]
    )
    if not headers:
        return None
    rows = zip(*(sheet.filled(header) for header in headers), strict=True)
    texts = [",".join("|".join(sorted(map(canonical, cell.split("|")))) for cell in row) for row in rows]
    return pd.factorize(np.array(texts, object))[0]


def _metrics(options: Options, pool: int, labelled: bool) -> list[str]:
    usual = retrieval.usual_metrics(pool, labelled=labelled)
    metrics = list(dict.fromkeys(metric.lower() for metric in options.metrics or usual))
    for metric in metrics:
        if not (match := METRIC.fullmatch(metric)):
            raise unknown("metric", metric, usual)
        if int(match["k"]) > pool:
            raise MedbenchError(f"{metric} looks deeper than the {pool} candidates. Choose a smaller K.")
        if not labelled and not match["exact"]:
            raise MedbenchError(f"{metric} needs each candidate's label. Give the truth, or ask for exact_{metric}.")
    return metrics

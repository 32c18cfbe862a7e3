"""Retrieval problems from a similarity matrix or from two sets of embeddings."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from medbench.core.problem import Options, Problem
from medbench.data.classes import comparable, refuse_strays
from medbench.data.columns import (
    Column,
    columns_of,
    flag_columns,
    headers_of,
    which_one,
)
from medbench.data.headers import LABELS, Role
from medbench.errors import MedbenchError, listing, option, unknown
from medbench.io.table import INDEX, Table
from medbench.io.table_files import from_columns, read_npy, read_npz, to_numpy
from medbench.metrics import plugins, retrieval
from medbench.metrics.retrieval import METRIC, Retrieval
from medbench.tasks.readers.id_columns import id_header, matching_keys
from medbench.tasks.readers.joining import as_path, open_table, pair

ARRAYS = ("similarity", "queries", "candidates")


def retrieval_problem(truth: Any, pred: Any, options: Options) -> Problem:
    source, arrays = _arrays(pred)
    matrices = {name: _matrix(arrays.pop(name), name, source) for name in ARRAYS if name in arrays}
    queries, pool = _sizes(matrices, source)
    own = from_columns(arrays, source) if arrays else None
    tables = [table for table in (None if truth is None else open_table(truth, "truth", options), own) if table]
    for table in tables:
        if len(table) != pool:
            raise MedbenchError(
                f"{table.source} has {len(table)} rows for {pool} candidates. Give one row per candidate."
            )
    headers, joined = [id_header(table, options) for table in tables], "by position"
    if len(tables) == 2 and (keys := matching_keys(tables[0], tables[1], options)):
        order, partner = pair(keys[0].ids, keys[1].ids)
        tables[0], headers = tables[0].take(order[np.argsort(partner)]), [key.header for key in keys]
        joined = f"by {keys[0]}"
    found = (_label_columns(table, header, options) for table, header in zip(tables, headers, strict=True))
    columns = next(filter(None, found), [])
    if not columns and (truth is not None or options.label_column):
        lacking = tables[0].source if tables else source
        raise MedbenchError(f"{lacking} has no {options.label_column or 'label'} column. Name one with --label-column.")
    labels = _labels(columns, options) if columns else None
    metrics = _metrics(options, pool, labels is not None)
    scorer = Retrieval(lambda: _blocks(matrices, queries, pool, source), labels, metrics)
    read = [f"{source}: {' and '.join(matrices)}; {queries} queries, each ranking all {pool} candidates."]
    if columns:
        place = f" in {listing(columns)}" if columns[0].table.named else ""
        paired = "" if columns[0].table is own else f", paired with the candidates {joined}"
        read.append(f"{columns[0].source}: labels{place}{paired}.")
    ids = [table.texts(header)[:queries] for table, header in zip(tables, headers, strict=True) if header]
    answers = None if labels is None else labels.tobytes()
    tables = [table.take(np.arange(queries)) for table in tables]
    return Problem(scorer, ids[-1] if ids else None, tables, answers, read=read, taken=headers_of(columns))


def _arrays(pred: Any) -> tuple[str, dict[str, Any]]:
    if path := as_path(pred):
        return str(path), read_npz(path) if path.suffix.lower() == ".npz" else {"similarity": read_npy(path)}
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


def _label_columns(table: Table, id_column: str | None, options: Options) -> list[Column]:
    """Return one column of labels, or a column of flags for each class."""
    if options.label_column:
        return [Column(table, header)] if (header := table.find((), options.label_column)) else []
    columns = columns_of(table, [INDEX, id_column, *options.groups_in(table)])
    if not table.named:
        return columns
    columns = [column for column in columns if column.role in (*LABELS, Role.UNKNOWN) and not column.fractional]
    flags = [column for column in columns if column.flags and column.subject]
    labels = [column for column in columns if column not in flags and not column.prose]
    named = [column for column in labels if column.role in LABELS]
    if not named and len(flags) > 1:
        return [column for column in flags if column.role in LABELS] or flags
    found = named or [*labels, *flags]
    if any(not column.says_the_same(found[0]) for column in found):
        raise which_one(found, "labels", "label_column")
    return found[:1]


def _labels(columns: list[Column], options: Options) -> np.ndarray:
    """Return a number per candidate, equal for those whose label, or whole vector of labels, is equal."""
    table = columns[0].table
    if len(columns) > 1 and table.named:
        flags, skipped = flag_columns(columns, options.blank, options.uncertain, option)
        columns[0].refuse(skipped, "Every query ranks every candidate, so none can be skipped.")
        return pd.factorize(np.array([row.tobytes() for row in flags], object))[0]
    refuse_strays((name for column in columns for cell in column.distinct for name in cell.split("|")), table.source)
    rows = zip(*(column.filled() for column in columns), strict=True)
    texts = [",".join("|".join(sorted(map(comparable, cell.split("|")))) for cell in row) for row in rows]
    return pd.factorize(np.array(texts, object))[0]


def _metrics(options: Options, pool: int, labelled: bool) -> list[str]:
    usual = retrieval.usual_metrics(pool, labelled=labelled)
    metrics = plugins.names_in(plugins.resolve(options.metrics or usual, usual))
    for metric in metrics:
        if not (match := METRIC.fullmatch(metric)):
            raise unknown("metric", metric, usual)
        if int(match["k"]) > pool:
            raise MedbenchError(f"{metric} looks deeper than the {pool} candidates. Choose a smaller K.")
        if not labelled and not match["exact"]:
            raise MedbenchError(f"{metric} needs each candidate's label. Give the truth, or ask for exact_{metric}.")
    return metrics

"""Report-generation problems from tables or lists of text."""

from typing import Any

import numpy as np

from medbench.core.problem import Options, Problem
from medbench.data.columns import (
    Column,
    columns_of,
    headers_of,
    which_one,
)
from medbench.data.headers import PREDICTIONS, Role, Word
from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, Table
from medbench.metrics import meteor, reports
from medbench.tasks.readers.id_columns import join
from medbench.tasks.readers.joining import as_path, open_table

MOST_WORDS = 20_000


def report_problem(truth: Any, pred: Any, options: Options) -> Problem:
    table = _open(pred, "pred", options)
    joined = join(table if truth is None else _open(truth, "truth", options), table, options)
    one_table = joined.truth is joined.pred
    label = Column.chosen(joined.truth, "reference", options.label_column) if options.label_column else None
    taken = [joined.truth_id, label.header if label else None] if one_table else [joined.pred_id]
    generated = _generated(joined.pred, taken, options)
    columns = (
        [label] if label else _references(joined.truth, [joined.truth_id, generated.header if one_table else None])
    )
    references = [list(filter(None, texts)) for texts in zip(*(column.texts for column in columns), strict=True)]
    columns[0].refuse(np.array([not texts for texts in references]), "Give it a reference, or remove the case.")
    for column in (generated, *columns):
        long = np.array([len(text.split(maxsplit=MOST_WORDS)) > MOST_WORDS for text in column.texts])
        column.refuse(long, f"The limit is {MOST_WORDS:,} words. Shorten it.")

    variant = "meteor" if meteor.program() else "meteor_exact"
    metrics = options.choose(reports.METRICS, [*reports.BLEU, "rouge_l", variant])
    scorer = reports.Reports(references, generated.texts.tolist(), metrics)
    answers = [[text.split() for text in texts] for texts in references]
    how = (
        f"references in {listing(columns)}" if joined.truth.named else "references",
        f"reports in {generated}" if joined.pred.named else "reports",
    )
    return joined.problem(scorer, answers, how, headers_of([*columns, generated]))


def holds_reports(table: Table) -> bool:
    """Tell whether the predictions are texts, and not labels or scores that have a text beside them."""
    columns = columns_of(table)
    texts = [column for column in _texts(columns) if column.prose or column.says(Word.GENERATED, Word.TEXT)]
    if any(map(_says_generated, texts)):
        return True
    others = [column for column in columns if column not in texts]
    predicted = any(column.role in PREDICTIONS for column in others)
    scored = any(column.fractional or column.role is Role.LABEL for column in others if column.role is not Role.OTHER)
    if any(column.role is Role.TRUE for column in texts) and len(texts) > 1:
        return True
    return table.named and any(column.role is not Role.OTHER for column in texts) and not predicted and not scored


def _texts(columns: list[Column]) -> list[Column]:
    return [column for column in columns if not column.numeric and column.role is not Role.ID]


def _says_generated(column: Column) -> bool:
    return column.role is Role.PREDICTED or column.says(Word.GENERATED)


def _likeliest(columns: list[Column], said: list[Column]) -> list[Column]:
    """Return the columns whose header gives the role, or else all that hold a text."""
    said = [column for column in said if column.prose] or (said if not any(column.prose for column in columns) else [])
    texts = [column for column in columns if column.prose or column.says(Word.TEXT)]
    return said or [column for column in texts if column.role is not Role.OTHER] or texts or columns


def _open(given: Any, role: str, options: Options) -> Table:
    if not as_path(given) and isinstance(given, list | tuple) and any(isinstance(case, list | tuple) for case in given):
        # Cases may have different numbers of references.
        cases = [[case] if isinstance(case, str) else list(case) for case in given]
        given = [case + [""] * (max(map(len, cases)) - len(case)) for case in cases]
    return open_table(given, role, options, (*Word.GENERATED.words, *Word.TEXT.words, "reference"))


def _generated(table: Table, taken: list[str | None], options: Options) -> Column:
    if options.score_columns:
        return Column.chosen(table, "report", options.score_columns[0])
    if not table.named:
        return Column(table, "0")
    columns = [column for column in _texts(columns_of(table, [INDEX, *taken])) if column.role is not Role.TRUE]
    if not (found := _likeliest(columns, list(filter(_says_generated, columns)))):
        raise MedbenchError(f"{table.source} has no report column, only: {listing(table.columns, 20)}. Add one.")
    said = [column for column in found if column.role is not Role.LABEL] or found
    if len(said) > 1:
        raise which_one(said, "generated report", "score_columns")
    return said[0]


def _references(table: Table, taken: list[str | None]) -> list[Column]:
    columns = columns_of(table, [INDEX, *taken])
    if not table.named:
        return columns
    columns = [column for column in _texts(columns) if not _says_generated(column)]
    found = _likeliest(columns, [column for column in columns if column.role in (Role.TRUE, Role.LABEL)])
    if not found:
        raise MedbenchError(f"{table.source} has no reference column. Add one, or give the references with --truth.")
    # Several references to a case differ only by a number.
    stems = {column: column.plain.rstrip("0123456789") for column in columns}
    if len({stems[column] for column in found}) > 1:
        raise which_one(found, "reference", "label_column")
    return [column for column in columns if stems[column] == stems[found[0]]]

"""Report-generation problems from tables or lists of text."""

from typing import Any

import numpy as np

from medbench.errors import MedbenchError
from medbench.io.table import INDEX, Table, plain
from medbench.metrics import meteor, reports
from medbench.scoring.joining import as_path, join, open_table
from medbench.scoring.problem import Options, Problem

REPORT_HEADERS = ("generated", "hypothesis", "candidate", "report", "text", "caption")
REFERENCE_HEADERS = ("reference", "references", "truth", "label", "target", "groundtruth")
MOST_WORDS = 20_000


def report_problem(truth: Any, pred: Any, options: Options) -> Problem:
    pred_sheet = _open(pred, "pred", options)
    joined = join(pred_sheet if truth is None else _open(truth, "truth", options), pred_sheet, options)
    chosen = next(iter(options.score_columns or ()), None)
    generated = (
        "0" if not pred_sheet.named else pred_sheet.require(("prediction", "pred", *REPORT_HEADERS), "report", chosen)
    )
    headers = _reference_headers(joined.truth, options, generated if truth is None else None)
    references = [[text for text in texts if text] for texts in zip(*map(joined.truth.texts, headers), strict=True)]
    joined.truth.refuse(
        np.array([not texts for texts in references]), headers[0], "Give it a reference, or remove the case."
    )
    for sheet, header in [(joined.pred, generated), *((joined.truth, header) for header in headers)]:
        long = np.array([len(text.split(maxsplit=MOST_WORDS)) > MOST_WORDS for text in sheet.texts(header)])
        sheet.refuse(long, header, f"The limit is {MOST_WORDS:,} words. Shorten it.")

    variant = "meteor" if meteor.program() else "meteor_exact"
    metrics = options.choose(reports.METRICS, [*reports.BLEU, "rouge_l", variant])
    scorer = reports.Reports(references, joined.pred.texts(generated).tolist(), metrics)
    scorer.notes += joined.notes
    answers = [[text.split() for text in texts] for texts in references]
    return Problem(scorer, joined.ids, [joined.truth, joined.pred], answers, given_order=joined.order)


def _open(given: Any, role: str, options: Options) -> Table:
    if not as_path(given) and isinstance(given, list | tuple) and any(isinstance(case, list | tuple) for case in given):
        # Cases may have different numbers of references.
        cases = [[case] if isinstance(case, str) else list(case) for case in given]
        given = [case + [""] * (max(map(len, cases)) - len(case)) for case in cases]
    return open_table(given, role, options, (*REPORT_HEADERS, *REFERENCE_HEADERS))


def _reference_headers(sheet: Table, options: Options, generated: str | None) -> list[str]:
    if not sheet.named:
        return [header for header in sheet.columns if header != INDEX]
    numbered = [header for header in sheet.columns if plain(header).rstrip("0123456789") in REFERENCE_HEADERS[:2]]
    if numbered and not options.label_column:
        return numbered
    header = sheet.require((*REPORT_HEADERS[3:], *REFERENCE_HEADERS), "reference", options.label_column)
    if header == generated:
        raise MedbenchError(f"{sheet.source} has no reference column. Add one, or give the references with --truth.")
    return [header]

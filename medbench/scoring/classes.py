"""Finding the labels in a classification table: one per case, a 0/1 column per class, or a list of classes."""

import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.io.table import INDEX, PATIENT_HEADERS, Table
from medbench.scoring.class_columns import (
    LABEL_AFFIX,
    Layout,
    class_names,
    class_of,
    comparable,
    numbers_in,
    refuse_unscored,
    score_headers,
)
from medbench.scoring.joining import LABEL_HEADERS, id_header
from medbench.scoring.problem import Options
from medbench.scoring.single_label import single_label


def read_layout(truth: Table, pred: Table, options: Options) -> Layout:
    label = truth.require((), "label", options.label_column) if options.label_column else truth.find(LABEL_HEADERS)
    truth_columns, columns = (_open_columns(sheet, options) for sheet in (truth, pred))
    if label is None and len(truth_columns) == 1 and truth.source != pred.source and options.task != "multilabel":
        label = truth_columns[0]
    own_label = pred.find(LABEL_HEADERS, options.label_column)
    columns = [header for header in columns if header != own_label and not LABEL_AFFIX.match(header)] or (
        columns if truth.source != pred.source else []
    )
    if options.score_columns:
        columns = [pred.require((), "score", name) for name in options.score_columns]
    if not columns:
        raise MedbenchError(f"{pred.source} has no score column. Add `score`, or one column per class.")
    if label is None:
        return _from_flags(truth, truth_columns, pred, columns, options)
    if options.task == "multilabel" or any("|" in text for text in set(truth.texts(label))):
        return _from_lists(truth, label, pred, columns, options)
    return single_label(truth, label, pred, columns, options)


def _open_columns(sheet: Table, options: Options) -> list[str]:
    """Those that have no other role."""
    taken = {INDEX, id_header(sheet, options), sheet.find(PATIENT_HEADERS, options.patient_column)}
    taken |= {sheet.find((), name) for name in (*options.by, "index")}
    return [header for header in sheet.columns if header not in taken]


def _from_flags(truth: Table, truth_columns: list[str], pred: Table, columns: list[str], options: Options) -> Layout:
    """The truth has one 0/1 column per class."""
    affixed = [header for header in truth_columns if LABEL_AFFIX.match(header)]
    if truth.source == pred.source and not affixed:
        raise MedbenchError(
            f"{pred.source} has no label column. Give the labels with --truth, or name it with --label-column."
        )
    flags = {comparable(class_of(header, LABEL_AFFIX)): header for header in affixed or truth_columns}
    headers = score_headers(pred, columns, set(flags), options)
    classes = class_names(pred, headers, set(flags), options)
    notes = []
    if headers and all(comparable(name) in flags for name in classes):
        chosen = [flags[comparable(name)] for name in classes]
    elif len(flags) == len(headers) and (not truth.named or not pred.named or options.classes):
        chosen = list(flags.values())
        classes = classes if pred.named or options.classes else [class_of(header, LABEL_AFFIX) for header in chosen]
    else:
        raise MedbenchError(
            f"{truth.source} has {len(flags)} label columns ({listing(flags.values())}) and {pred.source} has "
            f"{len(headers)} score columns ({listing(headers)}). Give one of each per class, named alike."
        )
    for header in (header for header in flags.values() if header not in chosen):
        if np.isin(truth.numbers_or_nan(header), (0, 1)).all() and not options.score_columns:
            raise MedbenchError(
                f"{pred.source} has no scores for {header}, a column of {truth.source}. Add them, or name the classes "
                "to score with --score-columns."
            )
    for header in chosen:
        truth.refuse(~np.isin(truth.numbers_or_nan(header), (0, 1)), header, "Flags are 0 or 1. Recode it.")
    labels = numbers_in(truth, chosen).astype(int)
    if options.task not in (None, "multilabel"):
        truth.refuse(
            labels.sum(axis=1) != 1, chosen[0], f"A {options.task} task has one flag per case. Try multilabel."
        )
        labels = labels.argmax(axis=1)
    elif options.task is None and (labels.sum(axis=1) == 1).all() and len(chosen) > 1:
        labels, notes = labels.argmax(axis=1), ["Each case has one flag, so the labels were read as one-hot."]
    return Layout(classes, labels, numbers_in(pred, headers), headers, [*chosen, *headers], notes=notes)


def _from_lists(truth: Table, label: str, pred: Table, columns: list[str], options: Options) -> Layout:
    """The truth lists each case's classes, joined by "|"."""
    nothing = {"", "nofinding", "none"}
    lists = [{comparable(name) for name in text.split("|")} for text in truth.texts(label)]
    present = set().union(*lists)
    headers = score_headers(pred, columns, present, options)
    classes = class_names(pred, headers, present, options)
    keys = [comparable(name) for name in classes]
    unscored = np.array([bool(names - set(keys) - nothing) for names in lists])
    refuse_unscored(truth, label, unscored, pred, classes)
    labels = np.array([[name in names for name in keys] for names in lists], int)
    return Layout(classes, labels, numbers_in(pred, headers), headers, [label, *headers])

"""Finding the labels, the score columns and the classes in a classification table."""

import re
from dataclasses import dataclass, field

import numpy as np

from medbench.data.labels import MOST_CLASSES, TRUTH_VALUES, canonical
from medbench.data.sheet import INDEX, PATIENT_HEADERS, Sheet, plain
from medbench.errors import MedbenchError, listing
from medbench.scoring.joining import DECISION_HEADERS, LABEL_HEADERS, SCORE_HEADERS, id_header
from medbench.scoring.problem import Options

_SCORE_WORDS = r"(?:y_?)?(?:scores?|prob(?:s|a|ability|abilities)?|logits?|pred(?:ictions?)?|class|p)"
_SCORE_AFFIX = re.compile(rf"^{_SCORE_WORDS}(?:[\s_:.(\[-]+|(?=\d))|[\s_]{_SCORE_WORDS}$", re.IGNORECASE)
_LABEL_AFFIX = re.compile(r"^(?:labels?|y_?true|truth|true|targets?)[\s_:.-]+", re.IGNORECASE)
_HEALTHY = ("normal", "negative", "neg", "benign", "healthy", "control", "absent", "none", "no finding")


def key(label: str) -> str:
    text = canonical(label)
    return TRUTH_VALUES.get(text, text)


def _class_of(header: str, affix: re.Pattern[str] = _SCORE_AFFIX) -> str:
    bare = affix.sub("", header)
    return bare.rstrip(")]") if bare != header else header


def _same(name: str) -> str:
    """Signs and decimal points stay, since -1 is not 1 and HER2+ is not HER2-."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", key(name)) or name


@dataclass
class Layout:
    """`labels` and `scores` as the metrics take them. With `decisions`, the scores only flag predicted labels."""

    classes: list[str]
    labels: np.ndarray
    scores: np.ndarray
    score_headers: list[str]
    used: list[str]
    decisions: bool = False
    notes: list[str] = field(default_factory=list)


def read_layout(truth: Sheet, pred: Sheet, options: Options) -> Layout:
    label = truth.require((), "label", options.label_column) if options.label_column else truth.find(LABEL_HEADERS)
    truth_columns, columns = (_open_columns(sheet, options) for sheet in (truth, pred))
    if label is None and len(truth_columns) == 1 and truth.source != pred.source and options.task != "multilabel":
        label = truth_columns[0]
    own_label = pred.find(LABEL_HEADERS, options.label_column)
    columns = [header for header in columns if header != own_label and not _LABEL_AFFIX.match(header)] or (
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
    return _single_label(truth, label, pred, columns, options)


def _open_columns(sheet: Sheet, options: Options) -> list[str]:
    """Those that have no other role."""
    taken = {INDEX, id_header(sheet, options), sheet.find(PATIENT_HEADERS, options.patient_column)}
    taken |= {sheet.find((), name) for name in (*options.by, "index")}
    return [header for header in sheet.columns if header not in taken]


def _score_columns(pred: Sheet, columns: list[str], present: set[str], options: Options) -> list[str]:
    """Those named after a class or like a score; and others only if they hold nothing but scores."""
    if options.score_columns or not pred.named:
        return columns
    if affixed := [header for header in columns if _class_of(header) != header and _same(header) not in present]:
        return affixed
    named = [header for header in columns if _same(header) in present]

    def holds_scores(header: str) -> bool:
        values = pred.numbers_or_nan(header)
        values = values[~np.isnan(values)]
        shares = len(values) > 0 and 0 <= values.min() <= values.max() <= 1
        fractional = bool((values % 1).any()) or not values.any()
        return 2 * len(values) > len(pred) and (shares and fractional if named else shares or fractional)

    others = [header for header in columns if plain(header) not in (*DECISION_HEADERS, *SCORE_HEADERS)]
    return [header for header in others if header in named or holds_scores(header)]


def _class_names(pred: Sheet, headers: list[str], present: set[str], options: Options) -> list[str]:
    if options.classes and len(options.classes) != len(headers):
        raise MedbenchError(
            f"classes has {len(options.classes)} names, and {pred.source} has {len(headers)} score columns "
            f"({listing(headers)}). Give one name per column."
        )
    return list(options.classes or (header if _same(header) in present else _class_of(header) for header in headers))


def _scores(pred: Sheet, headers: list[str]) -> np.ndarray:
    return np.column_stack([pred.numbers(header) for header in headers])


def _single_label(truth: Sheet, label: str, pred: Sheet, columns: list[str], options: Options) -> Layout:
    distinct, positions = np.unique(truth.filled(label), return_inverse=True)
    if len(distinct) > MOST_CLASSES:
        raise MedbenchError(f"{truth.source}: {label} has {len(distinct)} values; the limit is {MOST_CLASSES} classes.")
    spelt = {_same(text): key(text) if key(text).isdigit() else text for text in distinct.tolist()[::-1]}
    present = set(spelt)
    headers = _score_columns(pred, columns, present, options)
    by_name = len(headers) > 1 and present <= {
        _same(name) for header in headers for name in (header, _class_of(header))
    }
    if not options.score_columns and not by_name and (single := pred.find((*SCORE_HEADERS, *DECISION_HEADERS))):
        headers = [single] if len(headers) < 2 or len(present) <= 2 else headers
    if not headers and len(columns) > 1:
        raise MedbenchError(
            f"{pred.source}: none of {listing(columns)} looks like scores. Name them with --score-columns."
        )
    headers, notes = headers or columns, []

    if len(headers) > 1:
        classes, scores, decisions = _class_names(pred, headers, present, options), _scores(pred, headers), False
        numbered_columns = all(name.isdigit() for name in classes)
        if numbered_columns and len(present) == len(headers) and not any(name.isdigit() for name in present):
            classes = [spelt[name] for name in sorted(present)]
            notes = [f"The score columns were taken to be, in order: {listing(classes, 20)}. Set classes if not."]
    else:
        classes, scores, decisions, notes = _one_column(truth, pred, headers[0], spelt, options)
    index = {_same(name): at for at, name in enumerate(classes)}
    if len(index) < len(classes):
        raise MedbenchError(
            f"{pred.source} has two score columns for one class ({listing(headers, 20)}). Use --score-columns."
        )
    if not present <= set(index) and not all(name.isdigit() for name in index):
        index = index if not all(name.isdigit() for name in present) else {str(at): at for at in range(len(classes))}
    labels = np.array([index.get(_same(text), -1) for text in distinct.tolist()])[positions]
    truth.refuse(
        labels < 0, label, f"{pred.source} has scores for {listing(classes, 20)} only. Give one column per class."
    )
    layout = Layout(classes, labels, scores, headers, [label, *headers], decisions, notes)
    return _positive_last(layout, options) if len(classes) == 2 and (len(headers) == 2 or decisions) else layout


def _one_column(
    truth: Sheet, pred: Sheet, header: str, spelt: dict[str, str], options: Options
) -> tuple[list[str], np.ndarray, bool, list[str]]:
    """The score of a binary task's positive class, or predicted labels."""
    values = pred.numbers_or_nan(header)
    named = {_same(name): name for name in options.classes or ()} or spelt
    whole = bool((values % 1 == 0).all())
    if np.isnan(values).all() or (whole and (len(named) > 2 or options.task in ("multiclass", "ordinal"))):
        texts = pred.filled(header)
        classes = list(options.classes or _ordered({_same(text): key(text) for text in set(texts)} | spelt))
        index = {_same(name): at for at, name in enumerate(classes)} | {
            str(at): at for at in range(len(classes)) if options.classes
        }
        if whole and not options.classes and not all(name.removeprefix("-").isdigit() for name in spelt):
            raise MedbenchError(f"{pred.source} predicts numbers and {truth.source} has names. Give classes, in order.")
        decided = np.array([index.get(_same(text), -1) for text in texts])
        pred.refuse(decided < 0, header, f"The classes are {listing(classes, 20)}. Correct it.")
        return classes, np.eye(len(classes))[decided], True, []
    if len(named) > 2 or options.task in ("multiclass", "ordinal"):
        raise MedbenchError(
            f"{pred.source} has one score column, and {truth.source} has the classes {listing(named.values())}. "
            "Give one score per class."
        )
    classes = list(options.classes or (["0", "1"] if set(spelt) <= {"0", "1"} else _ordered(spelt)))
    said = options.positive or next(
        (name for name in (header, _class_of(header)) if pred.named and _same(name) in named), None
    )
    if len(classes) == 1:
        classes.append(said if said and _same(said) not in named else f"not {classes[0]}")
    order, notes = _binary_order(classes, said, bool(options.classes))
    positive = pred.numbers(header)
    return [classes[at] for at in order], np.column_stack([1 - positive, positive]), False, notes


def _ordered(spelt: dict[str, str]) -> list[str]:
    try:
        return sorted(spelt.values(), key=float)
    except ValueError:
        return [spelt[name] for name in sorted(spelt)]


def _binary_order(classes: list[str], said: str | None, ordered: bool) -> tuple[list[int], list[str]]:
    keys = [_same(name) for name in classes]
    if said is not None and _same(said) not in keys:
        raise MedbenchError(f"The positive class {said!r} is not one of {listing(classes)}. Choose one of them.")
    if said is not None:
        positive = keys.index(_same(said))
    elif set(keys) == {"0", "1"}:
        positive = keys.index("1")
    else:
        positive = 0 if not ordered and key(classes[1]) in _HEALTHY else 1
    note = f"The positive class is {classes[positive]}. Set --positive if not."
    return [1 - positive, positive], [note] * (said is None and set(keys) != {"0", "1"})


def _positive_last(layout: Layout, options: Options) -> Layout:
    order, notes = _binary_order(layout.classes, options.positive, bool(options.classes))
    layout.classes, layout.scores = [layout.classes[at] for at in order], layout.scores[:, order]
    layout.labels, layout.notes = np.array(order)[layout.labels], layout.notes + notes
    return layout


def _from_flags(truth: Sheet, truth_columns: list[str], pred: Sheet, columns: list[str], options: Options) -> Layout:
    """The truth has one 0/1 column per class."""
    affixed = [header for header in truth_columns if _LABEL_AFFIX.match(header)]
    if truth.source == pred.source and not affixed:
        raise MedbenchError(
            f"{pred.source} has no label column. Give the labels with --truth, or name it with --label-column."
        )
    flags = {_same(_class_of(header, _LABEL_AFFIX)): header for header in affixed or truth_columns}
    headers = _score_columns(pred, columns, set(flags), options)
    classes = _class_names(pred, headers, set(flags), options)
    notes = []
    if headers and all(_same(name) in flags for name in classes):
        chosen = [flags[_same(name)] for name in classes]
    elif len(flags) == len(headers) and (not truth.named or not pred.named or options.classes):
        chosen = list(flags.values())
        classes = classes if pred.named or options.classes else [_class_of(header, _LABEL_AFFIX) for header in chosen]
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
    labels = _scores(truth, chosen).astype(int)
    if options.task not in (None, "multilabel"):
        truth.refuse(
            labels.sum(axis=1) != 1, chosen[0], f"A {options.task} task has one flag per case. Try multilabel."
        )
        labels = labels.argmax(axis=1)
    elif options.task is None and (labels.sum(axis=1) == 1).all() and len(chosen) > 1:
        labels, notes = labels.argmax(axis=1), ["Each case has one flag, so the labels were read as one-hot."]
    return Layout(classes, labels, _scores(pred, headers), headers, [*chosen, *headers], notes=notes)


def _from_lists(truth: Sheet, label: str, pred: Sheet, columns: list[str], options: Options) -> Layout:
    """The truth lists each case's classes, joined by "|"."""
    nothing = {"", "nofinding", "none"}
    lists = [{_same(name) for name in text.split("|")} for text in truth.texts(label)]
    present = set().union(*lists)
    headers = _score_columns(pred, columns, present, options)
    classes = _class_names(pred, headers, present, options)
    keys = [_same(name) for name in classes]
    unscored = np.array([bool(names - set(keys) - nothing) for names in lists])
    truth.refuse(
        unscored, label, f"{pred.source} has scores for {listing(classes, 20)} only. Give one column per class."
    )
    labels = np.array([[name in names for name in keys] for names in lists], int)
    return Layout(classes, labels, _scores(pred, headers), headers, [label, *headers])

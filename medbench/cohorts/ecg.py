"""Twelve-lead ECGs in WFDB: the PhysioNet Challenge's packaging, and PTB-XL's own.

ecg_codes.csv holds the classes that BenchMD's code (rajpurkarlab/BenchMD, MIT) gives each SNOMED code, by dataset.
"""

import csv
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from medbench.cohorts.base import Examples, Form, Item, Listing, Reader, Unusable
from medbench.cohorts.signals import MICROVOLTS, resampled
from medbench.data.cases import Fault
from medbench.data.sheet_files import read_sheet
from medbench.data.text import read_text
from medbench.errors import MedbenchError, first_line, listing, missing_package

LEADS = ("i", "ii", "iii", "avr", "avl", "avf", "v1", "v2", "v3", "v4", "v5", "v6")
_CLASSES = ("normal", "cd", "mi", "sttc", "other", "afib", "hyp")
_DATABASE, _STATEMENTS = "ptbxl_database.csv", "scp_statements.csv"
_FIBRILLATION, _VALIDATION_FOLDS = ("AFIB", "AFLT"), ("9", "10")
_SUPERCLASSES = ("NORM", "CD", "MI", "STTC", "HYP")
_PTBXL_RECORDS, _LOW_RATE_HZ = 21_799, 100
_DIAGNOSES = re.compile(r"^#\s*Dx\s*:(.*)$", re.MULTILINE | re.IGNORECASE)
# Ningbo's records continue Chapman-Shaoxing's numbers.
_RECORDS = {
    "ptbxl": r"HR\d+",
    "chapman": r"JS(0\d{4}|10[0-5]\d\d|106[0-3]\d|1064[0-6])",
    "georgia": r"E\d+",
    "cpsc": r"A\d+",
}


def read_signal(header: Path, form: Form) -> np.ndarray:
    """The first seconds of the twelve leads, over their range."""
    try:
        import wfdb
    except ImportError:
        raise missing_package("wfdb", "benchmd") from None
    try:
        record = wfdb.rdrecord(str(header.absolute().with_suffix("")))
    except Exception as error:  # damage surfaces from wfdb as almost any exception
        raise Unusable("unreadable record", f"{header} cannot be read ({first_line(error)}).") from error
    names = [str(name).strip().lower() for name in record.sig_name or ()]
    if missing := [lead.upper() for lead in LEADS if names.count(lead) != 1]:
        raise Unusable("missing lead", f"{header} lacks, or repeats, lead {listing(missing, 12)}.")
    columns = [names.index(lead) for lead in LEADS]
    units = [str(record.units[column]) for column in columns]
    if strangers := sorted({unit for unit in units if unit.lower() not in MICROVOLTS}):
        raise Unusable("unknown unit", f"{header} is in {listing(strangers)}, which is no unit of voltage.")
    seconds = form.space[0] / form.rate_hz
    samples = record.p_signal[: round(seconds * record.fs), columns] * [MICROVOLTS[unit.lower()] for unit in units]
    if len(samples) < round(seconds * record.fs):
        raise Unusable("short record", f"{header} lasts {len(samples) / record.fs:g} s, and not {seconds:g}.")
    if dead := [lead.upper() for lead, values in zip(LEADS, samples.T, strict=True) if not np.ptp(values) > 0]:
        raise Unusable("missing lead", f"{header} has no signal, or gaps, in lead {listing(dead, 12)}.")
    samples = resampled(samples, record.fs, form)[: form.space[0]]
    samples = np.pad(samples, ((0, form.space[0] - len(samples)), (0, 0)), mode="edge")
    return (samples / np.ptp(samples)).astype(np.float32)


def rate_of(header: Path) -> int:
    try:
        first = next(line for line in read_text(header).splitlines() if line.strip() and not line.startswith("#"))
        return round(float(first.split()[2].partition("/")[0]))
    except (MedbenchError, StopIteration, IndexError, ValueError, OverflowError) as error:
        raise Unusable("unreadable record", f"{header} states no sampling rate.") from error


def _examples(header: Path, flags: list[bool], form: Form) -> Examples:
    if not any(flags):
        raise Unusable("no class", f"{header} has none of the seven classes.")
    return Examples(read_signal(header, form)[None], np.array([flags]))


def _files(header: Path) -> tuple[Path, ...]:
    stem = str(header).removesuffix(".hea")
    return header, *(Path(name) for name in (f"{stem}.mat", f"{stem}.dat") if os.access(name, os.F_OK))


def _rate(items: list[Item]) -> int:
    """The median of a few records, as one odd or broken one should not decide."""
    rates = []
    for item in items[:: max(1, len(items) // 9)]:
        try:
            rates.append(rate_of(item.files[0]))
        except Unusable:
            continue
    return sorted(rates)[len(rates) // 2] if rates else 0


@cache
def _classes_of(dataset: str) -> dict[str, list[str]]:
    """A code that this dataset's rows lack gets the classes that most others give it, or on a tie the first's."""
    with Path(__file__).with_name("ecg_codes.csv").open() as file:
        rows = list(csv.DictReader(file))
    meanings: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        meanings[row["snomed_code"]][row["classes"]] += 1
    agreed = {code: each.most_common(1)[0][0] for code, each in meanings.items()}
    own = {row["snomed_code"]: row["classes"] for row in rows if row["dataset"] == dataset}
    return {code: names.split("|") for code, names in (agreed | own).items()}


def _coded(dataset: str, header: Path, form: Form) -> Examples:
    if not (line := _DIAGNOSES.search(read_text(header))):
        raise Unusable("no diagnosis", f"{header} has no Dx line.")
    codes, known = re.findall(r"[^\s,;]+", line[1]), _classes_of(dataset)
    # It could stand for any class, so none of the record's negatives is known.
    if strangers := [code for code in codes if code not in known]:
        raise Unusable("unknown diagnosis code", f"{header} has the code {listing(strangers)}.")
    return _examples(header, [any(name in known[code] for code in codes) for name in _CLASSES], form)


def _headers(folder: Path, pattern: str) -> Iterator[Path]:
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from map(Path(root).joinpath, filter(re.compile(rf"({pattern})\.hea").fullmatch, sorted(names)))


def _has(pattern: str, folder: Path) -> bool:
    return next(_headers(folder, pattern), None) is not None


def _challenge(dataset: str, complete: int, folder: Path, form: Form) -> Listing:
    headers = {path.stem: path for path in _headers(folder, _RECORDS.get(dataset, r"[^.].*"))}
    items = [
        Item(name, _files(path), partial(_coded, dataset, path), dataset) for name, path in sorted(headers.items())
    ]
    return Listing(items, complete, _rate(items))


holds_records = partial(_has, r"[^.].*")
list_records = partial(_challenge, "own", 0)  # any folder of WFDB records with SNOMED codes


def _database(folder: Path) -> Path | None:
    return next((path for depth in range(5) for path in sorted(folder.glob("*/" * depth + _DATABASE))), None)


def _ptbxl(folder: Path, form: Form) -> Listing:
    if (database := _database(folder)) is None:
        return _challenge("ptbxl", _PTBXL_RECORDS, folder, form)
    statements = read_sheet(database.with_name(_STATEMENTS), ["description", "diagnosticclass"])
    kinds = statements.texts(column := statements.require(["diagnosticclass"], "diagnostic_class"))
    known = np.array([kind.upper() in _SUPERCLASSES for kind in kinds])
    statements.refuse(~known & ~statements.blanks(column), column, f"Give one of {listing(_SUPERCLASSES)}, or nothing.")
    class_of = {
        code: kind.lower() for code, kind in zip(statements.texts(next(iter(statements.columns))), kinds, strict=True)
    }
    class_of = {code: kind.replace("norm", "normal") for code, kind in class_of.items()} | dict.fromkeys(
        _FIBRILLATION, "afib"
    )
    table = read_sheet(database, ["ecgid", "patientid", "scpcodes"])
    high = (database.parent / "records500").is_dir()
    low = (database.parent / "records100").is_dir() and (form.rate_hz <= _LOW_RATE_HZ or not high)
    names = ("ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr" if low else "filename_hr")
    columns = [table.filled(table.require([name.replace("_", "")], name)) for name in names]
    found = Listing([], _PTBXL_RECORDS, notes=["PTB-XL's own statements give no record the class `other`."])
    for number, patient, stated, fold, name in zip(*columns, strict=True):
        if not (header := database.parent / f"{name}.hea").is_file():
            continue
        codes = re.findall(r"""['"]([^'"]+)['"]\s*:""", stated)
        if strangers := [code for code in codes if code not in class_of]:
            found.faults.append(Fault("unknown diagnosis code", "case", f"{header} has the code {listing(strangers)}."))
            continue
        flags = [any(class_of[code] == each for code in codes) for each in _CLASSES]
        number, patient, fold = map(_whole, (number, patient, fold))
        read = partial(_examples, header, flags)
        found.items.append(
            Item(
                f"HR{number:0>5}", _files(header), read, flags, patient, "val" if fold in _VALIDATION_FOLDS else "train"
            )
        )
    return replace(found, rate_hz=_rate(found.items))


def _whole(text: str) -> str:
    return re.sub(r"[.,]0+$", "", text)


def label_file_name(dataset: str) -> str:
    return f"ecg_{dataset.removesuffix('_shaoxing')}.csv"


def relabelled(found: Listing, path: Path, *, single: bool) -> Listing:
    """With the reference's labels and splits. Its label for a record with no flag is noise, and is not taken."""
    table = read_sheet(path, ["record", "split", "label", "flags"])
    records, splits, labels, flags = (
        table.filled(table.require([name], name)) for name in ("record", "split", "label", "flags")
    )
    # A spreadsheet drops the flags' leading zeros.
    flags, labels = np.array([_whole(text).zfill(len(_CLASSES)) for text in flags]), np.array(list(map(_whole, labels)))
    splits = np.array([split.lower() for split in splits])
    table.refuse(~np.isin(splits, ("train", "val")), table.require(["split"], "split"), "Give train or val.")
    table.refuse(
        np.array([not re.fullmatch("[01]{7}", text) for text in flags]),
        table.require(["flags"], "flags"),
        "Give seven 0s and 1s.",
    )
    table.refuse(~np.isin(labels, list("0123456")), table.require(["label"], "label"), "Give a class from 0 to 6.")
    rows, result = (
        {record: row for row, record in enumerate(records)},
        replace(found, items=[], faults=list(found.faults), notes=[]),
    )
    for item in found.items:
        if (row := rows.get(item.id)) is None:
            result.faults.append(Fault("no label", "case", f"{item.files[0]} has no row in {path}."))
            continue
        raised = [flag == "1" and (not single or at == int(labels[row])) for at, flag in enumerate(flags[row])]
        read = partial(_examples, item.files[0], raised)
        result.items.append(replace(item, read=read, detail=raised, split="val" if splits[row] == "val" else "train"))
    return result


def _reader(name: str, title: str, key: str, complete: int, folders: tuple[str, ...], prefix: str) -> Reader:
    return Reader(
        name,
        title,
        "ecg",
        "target",
        (name, *folders, "cinc2021", "challenge-2021"),
        partial(_has, _RECORDS[key]),
        partial(_challenge, key, complete),
        "physionet.org/content/challenge-2021, open",
        "CC BY 4.0",
        f"{prefix}*.hea and .mat, at any depth",
        scores_a_fifth=True,
    )


READERS = (
    replace(
        _reader("ptbxl", "PTB-XL", "ptbxl", _PTBXL_RECORDS, ("ptb-xl",), "HR"),
        role="source",
        holds=lambda folder: _database(folder) is not None or _has(_RECORDS["ptbxl"], folder),
        list=_ptbxl,
        access="physionet.org/content/ptb-xl, open",
        layout=f"{_DATABASE}, {_STATEMENTS} and records100/ or records500/; or HR*.hea and .mat",
    ),
    _reader("chapman_shaoxing", "Chapman-Shaoxing", "chapman", 10_247, ("ecg-arrhythmia",), "JS"),
    _reader("georgia", "Georgia", "georgia", 10_344, (), "E"),
    _reader("cpsc", "CPSC", "cpsc", 6_877, ("cpsc_2018",), "A"),
)

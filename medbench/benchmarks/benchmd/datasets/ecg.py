"""Listing ECG datasets: the PhysioNet Challenge's packaging, and PTB-XL's own.

ecg_codes.csv holds the classes that BenchMD's code (rajpurkarlab/BenchMD, MIT) gives each SNOMED code, by dataset.
It gives CPSC's left bundle branch block none. Here that is a conduction disturbance, as in its other three datasets.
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

from medbench.benchmarks.benchmd.datasets.ecg_records import labelled_record, rate_of
from medbench.data.examples import Examples, Form
from medbench.data.faults import Unusable, lost
from medbench.data.listing import Case, Listing
from medbench.data.public.downloads import CHAPMAN_RECORDS, DOWNLOADS
from medbench.data.sources import DatasetSource
from medbench.errors import listing
from medbench.io.table_files import read_table
from medbench.io.text import read_text

CLASSES = ("normal", "cd", "mi", "sttc", "other", "afib", "hyp")
_DATABASE, _STATEMENTS = "ptbxl_database.csv", "scp_statements.csv"
_FIBRILLATION, _VALIDATION_FOLDS = ("AFIB", "AFLT"), ("9", "10")
_SUPERCLASSES = ("NORM", "CD", "MI", "STTC", "HYP")
_PTBXL_RECORDS, _LOW_RATE_HZ = 21_799, 100
_DIAGNOSES = re.compile(r"^#\s*Dx\s*:(.*)$", re.MULTILINE | re.IGNORECASE)
_RECORDS = {"ptbxl": r"HR\d+", "chapman": CHAPMAN_RECORDS, "georgia": r"E\d+", "cpsc": r"A\d+"}


def _files(header: Path) -> tuple[Path, ...]:
    stem = str(header).removesuffix(".hea")
    return header, *(Path(name) for name in (f"{stem}.mat", f"{stem}.dat") if os.access(name, os.F_OK))


def _rate(cases: list[Case]) -> int:
    """The median of a few records, as one odd or broken one should not decide."""
    rates = []
    for case in cases[:: max(1, len(cases) // 9)]:
        try:
            rates.append(rate_of(case.files[0]))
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
    return labelled_record(header, [any(name in known[code] for code in codes) for name in CLASSES], form)


def _headers(folder: Path, pattern: str) -> Iterator[Path]:
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from map(Path(root).joinpath, filter(re.compile(rf"({pattern})\.hea").fullmatch, sorted(names)))


def _has(pattern: str, folder: Path) -> bool:
    return next(_headers(folder, pattern), None) is not None


def _challenge(dataset: str, complete: int, folder: Path, task: str) -> Listing:
    headers = {path.stem: path for path in _headers(folder, _RECORDS.get(dataset, r"[^.].*"))}
    cases = [
        Case.of(name, _files(path), read=partial(_coded, dataset, path), detail=dataset)
        for name, path in sorted(headers.items())
    ]
    return Listing(cases=cases, complete=complete, rate_hz=_rate(cases))


holds_records = partial(_has, r"[^.].*")
list_records = partial(_challenge, "own", 0)  # any folder of WFDB records with SNOMED codes


def _database(folder: Path) -> Path | None:
    return next((path for depth in range(5) for path in sorted(folder.glob("*/" * depth + _DATABASE))), None)


def list_ptbxl(folder: Path, task: str, rate_hz: int = _LOW_RATE_HZ) -> Listing:
    """PTB-XL has its records at two rates. The lower serves if it reaches `rate_hz`."""
    if (database := _database(folder)) is None:
        return _challenge("ptbxl", _PTBXL_RECORDS, folder, task)
    statements = read_table(database.with_name(_STATEMENTS), ["description", "diagnosticclass"])
    kinds = statements.texts(column := statements.require(["diagnosticclass"], "diagnostic_class"))
    known = np.array([kind.upper() in _SUPERCLASSES for kind in kinds])
    statements.refuse(~known & ~statements.blanks(column), column, f"Give one of {listing(_SUPERCLASSES)}, or nothing.")
    class_of = {
        code: kind.lower() for code, kind in zip(statements.texts(next(iter(statements.columns))), kinds, strict=True)
    }
    class_of = {code: kind.replace("norm", "normal") for code, kind in class_of.items()} | dict.fromkeys(
        _FIBRILLATION, "afib"
    )
    table = read_table(database, ["ecgid", "patientid", "scpcodes"])
    high = (database.parent / "records500").is_dir()
    low = (database.parent / "records100").is_dir() and (rate_hz <= _LOW_RATE_HZ or not high)
    names = ("ecg_id", "patient_id", "scp_codes", "strat_fold", "filename_lr" if low else "filename_hr")
    columns = [table.filled(table.require([name.replace("_", "")], name)) for name in names]
    found = Listing(complete=_PTBXL_RECORDS, notes=["PTB-XL's own statements give no record the class `other`."])
    for number, patient, stated, fold, name in zip(*columns, strict=True):
        if not (header := database.parent / f"{name}.hea").is_file():
            continue
        codes = re.findall(r"""['"]([^'"]+)['"]\s*:""", stated)
        if strangers := [code for code in codes if code not in class_of]:
            found.faults.append(lost("unknown diagnosis code", f"{header} has the code {listing(strangers)}."))
            continue
        flags = [any(class_of[code] == each for code in codes) for each in CLASSES]
        number, patient, fold = map(whole, (number, patient, fold))
        case = Case.of(f"HR{number:0>5}", _files(header), read=partial(labelled_record, header, flags), detail=flags)
        case.patient, case.split = patient, "val" if fold in _VALIDATION_FOLDS else "train"
        found.cases.append(case)
    return replace(found, rate_hz=_rate(found.cases))


def whole(text: str) -> str:
    return re.sub(r"[.,]0+$", "", text)


def _source(name: str, title: str, key: str, complete: int, aliases: tuple[str, ...], prefix: str) -> DatasetSource:
    return DatasetSource(
        name,
        ("ecg",),
        partial(_challenge, key, complete),
        holds=partial(_has, _RECORDS[key]),
        is_open=name in DOWNLOADS,
        aliases=(*aliases, "cinc2021", "challenge-2021"),
        title=title,
        access="physionet.org/content/challenge-2021, open",
        licence="CC BY 4.0",
        layout=f"{prefix}*.hea and .mat, at any depth",
    )


SOURCES = (
    replace(
        _source("ptbxl", "PTB-XL", "ptbxl", _PTBXL_RECORDS, ("ptb-xl",), "HR"),
        holds=lambda folder: _database(folder) is not None or _has(_RECORDS["ptbxl"], folder),
        list_cases=list_ptbxl,
        access="physionet.org/content/ptb-xl, open",
        layout=f"{_DATABASE}, {_STATEMENTS} and records100/ or records500/; or HR*.hea and .mat",
    ),
    _source("chapman_shaoxing", "Chapman-Shaoxing", "chapman", 10_247, ("ecg-arrhythmia",), "JS"),
    _source("georgia", "Georgia", "georgia", 10_344, (), "E"),
    _source("cpsc", "CPSC", "cpsc", 6_877, ("cpsc_2018",), "A"),
)

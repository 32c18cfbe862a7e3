"""The label files of BenchMD's reference code, in place of an ECG dataset's own labels and splits."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medbench.benchmarks.benchmd.datasets.ecg import CLASSES, whole
from medbench.benchmarks.benchmd.datasets.ecg_records import labelled_record
from medbench.data.faults import lost
from medbench.data.listing import Listing
from medbench.io.table_files import read_table


def label_file_name(dataset: str) -> str:
    return f"ecg_{dataset.removesuffix('_shaoxing')}.csv"


def relabelled(found: Listing, path: Path, *, single: bool) -> Listing:
    """With the reference's labels and splits. Its label for a record with no flag is noise, and is not taken."""
    table = read_table(path, ["record", "split", "label", "flags"])
    records, splits, labels, flags = (
        table.filled(table.require([name], name)) for name in ("record", "split", "label", "flags")
    )
    # A spreadsheet drops the flags' leading zeros.
    flags, labels = np.array([whole(text).zfill(len(CLASSES)) for text in flags]), np.array(list(map(whole, labels)))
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
        replace(found, cases=[], faults=list(found.faults), notes=[]),
    )
    for case in found.cases:
        if (row := rows.get(case.id)) is None:
            result.faults.append(lost("no label", f"{case.files[0]} has no row in {path}."))
            continue
        raised = [flag == "1" and (not single or at == int(labels[row])) for at, flag in enumerate(flags[row])]
        read = partial(labelled_record, case.files[0], raised)
        result.cases.append(replace(case, read=read, detail=raised, split="val" if splits[row] == "val" else "train"))
    return result

"""Each case's patient and subgroups, from the tables that were scored, a table of cases, or the caller's arrays."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medbench.core.problem import Options, Problem
from medbench.data.columns import Column, columns_of, declined, one_spelling, patient_column
from medbench.errors import MedbenchError, option, unknown
from medbench.io.table import Table
from medbench.io.table_files import from_array
from medbench.tasks.readers.id_columns import matching_keys
from medbench.tasks.readers.joining import Ids, locate, open_table

MOST_SUBGROUPS = 100


class Details(NamedTuple):
    patients: np.ndarray
    subgroups: dict[str, np.ndarray]
    note: str  # on what is resampled
    read: list[str]


def case_details(problem: Problem, options: Options, patients: Any, groups: Any, cases: Any) -> Details:
    """Find each case's patient and subgroups. The last three arguments are as `medbench.score` takes them."""
    tables, read = list(problem.tables), []
    if cases is not None:
        table, joined = _in_case_order(open_table(cases, "cases", options), problem, options)
        tables.insert(0, table)
        read = [f"{table.source}: {joined}."]

    def given(values: Any, name: str) -> Column:
        table = open_table(values, name, options) if isinstance(values, pd.Series) else from_array(values, name)
        return Column(_in_case_order(table, problem, options)[0], "0")

    source = _patients(tables, problem, options) if patients is None else given(patients, "patients")
    owners = one_spelling(source.filled()) if source else np.arange(problem.scorer.cases)
    columns = {name: _column(tables, name) for name in options.by}
    columns |= {str(name): given(values, str(name)) for name, values in ({} if groups is None else groups).items()}
    unit = f"{len(set(owners))} patients" if source else f"{len(owners)} cases, as no patient ids were given"
    if source and patients is None and source.header != "patient":
        unit += f", from the column {source}"
    subgroups = subgroups_of({name: np.where(each.blanks, "", each.texts) for name, each in columns.items()})
    return Details(owners, subgroups, f"Intervals resample {unit}.", read)


def subgroups_of(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each case's subgroup by each column of text, in which a blank is one more."""
    subgroups = {name: one_spelling(np.where(texts == "", "missing", texts)) for name, texts in columns.items()}
    for name, values in subgroups.items():
        if (count := len(set(values))) > MOST_SUBGROUPS:
            raise MedbenchError(f"{name} has {count} values; the limit is {MOST_SUBGROUPS}. Put them into bands first.")
    return subgroups


def _column(tables: list[Table], name: str) -> Column:
    for table in tables:
        if header := table.find((), name):
            return Column(table, header)
    raise unknown("column", name, [header for table in tables for header in table.columns] or ["none; give --cases"])


def _patients(tables: list[Table], problem: Problem, options: Options) -> Column | None:
    if options.patient_column is not None:
        return None if declined(options.patient_column) else _column(tables, options.patient_column)
    named = [table for table in reversed(tables) if table.named]
    columns = {column.header: column for table in named for column in columns_of(table, problem.taken)}
    # Without intervals the patients change nothing, so there is nothing to ask.
    if not columns or not options.resamples:
        return None
    source = " and ".join(dict.fromkeys(column.source for column in columns.values()))
    together = Table(source, {header: each.table.columns[header] for header, each in columns.items()}, tables[0].lines)
    header = patient_column(together, None, options.groups_in(together), option)
    return columns[header] if header else None


def _in_case_order(table: Table, problem: Problem, options: Options) -> tuple[Table, str]:
    """Return a row for each case, and how the rows were paired. A table with ids may describe further cases."""
    if problem.ids is not None:
        # COCO's images also go by their file names.
        names = {name: own.texts(name) for own in problem.tables[:1] for name in own.columns.keys() & {"file_name"}}
        scored = Table("the cases scored", {"id": problem.ids, **names}, np.arange(len(problem.ids)), "row")
        if keys := matching_keys(scored, table, options):
            wanted = Ids(keys[0].texts.tolist(), "The cases scored")
            rows = locate(wanted, keys[1].ids, "has no row", "Add one for every case.")
            return table.take(rows), f"joined by {keys[1]}"
    if len(table) != (cases := problem.scorer.cases + problem.skipped):
        raise MedbenchError(
            f"{table.source} has {len(table)} rows for {cases} cases. Give one row per case, with its id."
        )
    return table if problem.given_order is None else table.take(problem.given_order), "rows paired by position"

import gzip
from pathlib import Path

import pandas as pd
import pytest

from medbench import MedbenchError
from medbench.io.table_files import read_table
from medbench.io.text import read_text

TITLES = ["", "Results\n", "Résultats, modèle B\n\n", "Run 7\nThreshold,0.5\n,\n", "# a; b; c\n2024\n"]
TABLES = [
    [["img", "risk"], ["a1", "0.5"], ["a2", "0.25"], ["a3", "1"]],
    [["Image Index", "Finding Labels"], ["0.png", "Mass|Edema"], ["1.png", "Mass|Hernia"], ["2.png", "Edema|Mass"]],
    [["nr", "0", "1"], ["7", "0", "1"], ["8", "1", "1"], ["9", "1", "0"]],
    [["scan", "dx", "remark"], ["s1", "cat", ""], ["s2", "dog", ""], ["s3", "cat", "blurred"]],
]


def rows_in(text):
    Path("a.csv").write_text(text)
    table = read_table(Path("a.csv"))
    return [list(table.columns), *map(list, zip(*table.columns.values(), strict=True))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_and_accented_texts_are_decoded(encoding):
    for text in ("é", "€", "a", "", "id;label\n0;€\n1;malin", "1\té\n2\t€", "x,±\n" * 3, "id\n" * 9000 + "bénin"):
        Path("a.txt").write_bytes(text.encode(encoding))
        assert read_text(Path("a.txt")) == text


@pytest.mark.parametrize("rows", TABLES)
def test_unknown_headers_are_found_under_titles(rows):
    for title in TITLES:
        for mark in ",;\t":
            lines = [mark.join(cell.replace("0.5", "0,5") if mark == ";" else cell for cell in row) for row in rows]
            assert rows_in(title + "\n\n".join(lines)) == [line.split(mark) for line in lines], (title, mark)


@pytest.mark.parametrize("rows", TABLES)
def test_a_first_row_of_data_is_never_taken_for_the_header(rows):
    for title in TITLES[:2]:
        with pytest.raises(MedbenchError, match="no header row"):
            rows_in(title + "\n".join(map(",".join, rows[1:])))


def test_single_columns_and_the_headers_that_pandas_makes_up():
    assert rows_in("risk\n0,5\n0,25") == [["risk"], ["0,5"], ["0,25"]]
    assert rows_in(pd.Series([0.5, 0.25]).to_csv())[0] == ["(index)", "0"]
    assert rows_in(pd.DataFrame([[0.5, 0.5], [0.25, 0.75]]).to_csv(index=False))[0] == ["0", "1"]
    assert rows_in(",Unnamed: 0,risk\n0,x7,0.5\n1,x8,0.2")[1] == ["x7", "0.5"]


def test_a_hint_that_is_also_a_value_loses_no_row():
    for text in ("nr,dx\n0,1\n1,0\n2,1", "scan,dx\ns1.png,cat\ns2.png,dog\ns3.png,dog", "scan,dx\nu,cat\nv,dog\nw,cat"):
        Path("a.csv").write_text(text)
        assert len(read_table(Path("a.csv"), ["0", "1", "cat", "dog"])) == 3


@pytest.mark.parametrize("ending", ["CSV", "TSV", "JSON", "JSONL", "CSV.GZ", "JSONL.GZ", "jsonl.gz"])
def test_an_ending_is_read_in_any_case(ending):
    table, form = pd.DataFrame({"id": ["a", "b"], "risk": [0.5, 0.25]}), ending.lower().removesuffix(".gz")
    text = table.to_json(orient="records", lines=form == "jsonl") if "json" in form else table.to_csv(index=False)
    Path(f"a.{ending}").write_bytes(text.encode() if form == ending.lower() else gzip.compress(text.encode()))
    assert read_table(Path(f"a.{ending}")).numbers("risk").tolist() == [0.5, 0.25]

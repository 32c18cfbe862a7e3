"""Fundus photographs graded for diabetic retinopathy: Messidor-2, APTOS 2019 and Jinchi."""

import re
from dataclasses import replace
from pathlib import Path

from medbench.benchmarks.benchmd.datasets.picture_tables import Excluded, Row, coded, list_pictures
from medbench.benchmarks.benchmd.datasets.pictures import Style
from medbench.data.listing import Listing
from medbench.data.sources import DatasetSource
from medbench.data.unpacked import PublishedTable, head, pictures_in, stem

_GRADES = {str(grade): grade for grade in range(5)}
_DAVIS_GRADES = {"ndr": 0, "sdr": 1, "ppdr": 3, "pdr": 4}
_MESSIDOR = PublishedTable("messidor_data.csv", ("image_id", "adjudicated_dr_grade"), renamed=("id_code", "diagnosis"))
_MESSIDOR_EYES = PublishedTable("messidor-2.csv", ("left", "right"), telltale="left")
_APTOS = PublishedTable("train.csv", ("id_code", "diagnosis"), telltale="id_code")
_JINCHI = PublishedTable("list.csv", ("Image", "Davis_grading_of_one_figure"), telltale="Davis_grading")


def _list_messidor(folder: Path, task: str) -> Listing:
    examinations: dict[str, str] = {}
    if _MESSIDOR_EYES.is_in(folder):
        for eyes in zip(*_MESSIDOR_EYES.read(folder).columns.values(), strict=True):
            examinations |= {stem(eye).casefold(): stem(eyes[0] or eyes[1]) for eye in eyes}
    table = _MESSIDOR.read(folder)
    labels = coded(table, "adjudicated_dr_grade", {**_GRADES, "": Excluded("as ungraded")})
    names = [stem(name) for name in table.texts("image_id")]
    rows = map(Row, names, labels, (examinations.get(name.casefold()) for name in names))
    return list_pictures(rows, pictures_in(folder), "fundus", Style((0.2859, 0.1341, 0.0471), (0.3263, 0.1568, 0.0613)))


def _holds_aptos(folder: Path) -> bool:
    """Messidor-2's common edition has APTOS's two columns, and its own `adjudicated_` ones beside them."""
    return (table := _APTOS.find(folder)) is not None and "adjudicated" not in head(table).lower()


def _list_aptos(folder: Path, task: str) -> Listing:
    table = _APTOS.read(folder)
    rows = map(Row, map(stem, table.texts("id_code")), coded(table, "diagnosis", _GRADES))
    style = Style((0.4210, 0.2238, 0.0725), (0.2757, 0.1494, 0.0802), squares_fill=True)
    return list_pictures(rows, pictures_in(folder, skipped="test_images"), "fundus", style)


def _list_jinchi(folder: Path, task: str) -> Listing:
    table = _JINCHI.read(folder)
    names = [stem(name) for name in table.texts("Image")]
    # Files are named PATIENT_NUMBER_EYE.
    patients = (match[1] if (match := re.fullmatch(r"(\d+)_\d+_[LRlr]", name)) else None for name in names)
    rows = map(Row, names, coded(table, "Davis_grading_of_one_figure", _DAVIS_GRADES), patients)
    style = Style((0.4934, 0.2844, 0.1583), (0.2896, 0.1822, 0.1158), squares_fill=True)
    return replace(list_pictures(rows, pictures_in(folder), "fundus", style), merged={"grade 1 or 2": (1, 2)})


SOURCES = (
    DatasetSource(
        "messidor2",
        ("fundus",),
        _list_messidor,
        holds=_MESSIDOR.is_in,
        aliases=("messidor-2", "Messidor-2"),
        title="Messidor-2",
        access="https://www.adcis.net/en/third-party/messidor2/ (agreement), with the grades from "
        "https://www.kaggle.com/datasets/google-brain/messidor2-dr-grades",
        licence="believed to be ADCIS's agreement for research and education",
        layout="IMAGES/ and messidor_data.csv",
    ),
    DatasetSource(
        "aptos2019",
        ("fundus",),
        _list_aptos,
        holds=_holds_aptos,
        aliases=("aptos", "aptos2019-blindness-detection"),
        title="APTOS-2019",
        access="https://www.kaggle.com/c/aptos2019-blindness-detection (registration)",
        licence="believed to be the competition's rules",
        layout="train_images/ID.png and train.csv",
    ),
    DatasetSource(
        "jinchi",
        ("fundus",),
        _list_jinchi,
        holds=_JINCHI.is_in,
        aliases=("jichi", "dmr"),
        title="Jinchi",
        access="https://doi.org/10.6084/m9.figshare.4879853",
        licence="believed to be CC BY 4.0",
        layout="ID.jpg beside list.csv",
    ),
)

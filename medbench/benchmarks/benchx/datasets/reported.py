"""The sets that have reports: IU X-Ray and MIMIC 5x200."""

import re
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from medbench.benchmarks.benchx.datasets.base import PLAIN_SIDE
from medbench.benchmarks.benchx.datasets.joining import Pictures, agreed, flag, rows_by_image, texts_in
from medbench.data.cases import SPLITS
from medbench.data.faults import Fault, lost
from medbench.data.listing import Case, Listing
from medbench.data.public.chest import FINDINGS, MIMIC_FINDINGS, MIMIC_FOLDERS
from medbench.data.sources import DatasetSource, folders_named
from medbench.data.unpacked import PublishedTable, files_below, head, near_the_top, stem
from medbench.errors import MedbenchError, first_line
from medbench.io.archive import DAMAGE
from medbench.io.table import Table
from medbench.io.text import parse_json, read_text, tidy

_VIEWS = 2
_ARCHIVE, _UNPACKED = r"NLMCXR_reports\.(tgz|tar\.gz|tar)", "ecgen-radiology"
_LARGEST_REPORT_BYTES = 1_000_000
_MIMIC = [PublishedTable(name, ("Path", "Report", *FINDINGS)) for name in ("mimic_5x200.csv", "mimic-cxr-5x200.csv")]


def _r2gen_file(folder: Path) -> Path | None:
    paths = (path for path in near_the_top(folder, r"annotation\.json") if path.is_file())
    return next((path for path in paths if "image_path" in head(path).replace("\0", "")), None)


def _xml_reports(folder: Path) -> Path | None:
    return next(near_the_top(folder, _UNPACKED), None) or next(near_the_top(folder, _ARCHIVE), None)


def _study_and_view(path: Path | str) -> str:
    return "/".join([*re.split(r"[/\\]", str(path))[-2:-1], stem(path)])


def _list_iu(folder: Path, task: str) -> Listing:
    if path := _r2gen_file(folder):
        return _from_r2gen(path, Pictures(folder, name_of=_study_and_view))
    return _from_xml(_xml_reports(folder) or folder, Pictures(folder))


def _from_r2gen(path: Path, pictures: Pictures) -> Listing:
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict) or not all(isinstance(content.get(split), list) for split in SPLITS):
        raise MedbenchError(f"{path} does not hold the lists train, val and test. Download R2Gen's file again.")
    found = Listing(side=PLAIN_SIDE, official=True, complete=2955)
    for split in SPLITS:
        for number, entry in enumerate(content[split], start=1):
            place = f"{path}, {split} entry {number}"
            if not _is_study(entry):
                found.faults.append(lost("malformed annotation", f"{place} is not an id, a report and two images."))
                continue
            name, views = entry["id"].strip(), [view.strip() for view in entry["image_path"]]
            case = Case.of(
                name, pictures.find(place, *views[:_VIEWS]), text=tidy(entry.get("report") or ""), place=place
            )
            case.patient, case.split = name.split("_")[0], split
            found.cases.append(case)
    return found


def _is_study(case: Any) -> bool:
    views = case.get("image_path") if isinstance(case, dict) else None
    if not isinstance(views, list) or len(views) < _VIEWS:
        return False
    return all(isinstance(text, str) for text in (*views, case.get("id"), case.get("report") or ""))


def _documents(source: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if source.is_dir():
            yield from ((str(path), path.read_bytes()) for path in files_below(source, (".xml",)))
            return
        with tarfile.open(source) as archive:
            for member in archive:
                wanted = member.isfile() and re.search(r"(?i)(^|/)[^./][^/]*\.xml$", member.name)
                if wanted and (file := archive.extractfile(member)):
                    yield f"{source}, {member.name}", file.read(_LARGEST_REPORT_BYTES)
    except (*DAMAGE, tarfile.TarError) as error:
        raise MedbenchError(f"{source} is damaged or cut short ({first_line(error)}). Download it again.") from error


def _from_xml(source: Path, pictures: Pictures) -> Listing:
    found, studies, single = Listing(side=PLAIN_SIDE), 0, 0
    for place, content in _documents(source):
        studies += 1
        try:
            root = ElementTree.fromstring(content)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            found.faults.append(lost("malformed annotation", f"{place} is not readable XML ({first_line(error)})."))
            continue
        views = [image.get("id", "") for image in root.iterfind(".//{*}parentImage")]
        if len(views) < _VIEWS:
            single += 1
            continue
        name, sections = views[0].split("_")[0], root.iterfind(".//{*}AbstractText[@Label='FINDINGS']")
        text = " ".join(word for section in sections for word in "".join(section.itertext()).split())
        found.cases.append(Case.of(name, pictures.find(place, *views[:_VIEWS]), text=text, patient=name, place=place))
    found.complete = 3955 - single
    found.notes += [f"Studies left out, as they have fewer than two images: {single:,} of {studies:,}."] * bool(single)
    return found


def _mimic_images() -> Path | None:
    """The files/ of a whole MIMIC-CXR-JPG, which is too large to search by name."""
    folder = next(filter(MIMIC_FINDINGS.is_in, folders_named(*MIMIC_FOLDERS)), None)
    return folder and next((path.parent for path in near_the_top(folder, r"p1\d") if path.is_dir()), None)


def _one_finding(table: Table, row: int) -> tuple[int, ...]:
    present = tuple(at for at, name in enumerate(FINDINGS) if flag(table, name, row) == (1,))
    if len(present) != 1:
        raise ValueError(f"{len(present)} of the five classes are marked, where the set has exactly one")
    return present


def _list_mimic(folder: Path, task: str) -> Listing:
    sheet = next(table for table in _MIMIC if table.is_in(folder)).read(folder)
    found = Listing(side=PLAIN_SIDE, label_names=FINDINGS, official=True, complete=1000)
    pictures, whole, reports = Pictures(folder), _mimic_images(), texts_in(sheet, "Report")
    for name, rows in rows_by_image(sheet, "Path").items():
        place, parts = sheet.where(rows[0]), re.split(r"[/\\]", sheet.columns["Path"][rows[0]])
        images = pictures.find(place, name)
        if isinstance(images, Fault) and whole and (path := whole.joinpath(*parts[-4:])).is_file():
            images = (path,)
        case = Case.of(name, images, classes=agreed(sheet, rows, partial(_one_finding, sheet)))
        case.patient = next((part for part in parts if re.fullmatch(r"p\d{8}", part)), None)
        case.text, case.split, case.place = reports[rows[0]], "test", place
        found.cases.append(case)
    return found


SOURCES = (
    DatasetSource(
        "iu_xray",
        ("report", "retrieval"),
        _list_iu,
        holds=lambda folder: bool(_r2gen_file(folder) or _xml_reports(folder)),
        is_open=True,
        access="https://github.com/cuhksz-nlp/R2Gen, or https://openi.nlm.nih.gov/faq for the original",
        licence="CC BY-NC-ND 4.0",
        layout="annotation.json and images/ID/0.png and 1.png; "
        "or NLMCXR_reports.tgz, packed or not, and the unpacked NLMCXR_png.tgz",
        aliases=("IU_Xray", "iu-xray"),
    ),
    DatasetSource(
        "mimic_5x200",
        ("retrieval", "classification"),
        _list_mimic,
        holds=lambda folder: any(table.is_in(folder) for table in _MIMIC),
        access="https://physionet.org/content/mimic-cxr-jpg/ (credentialed), with BenchX's mimic_5x200_ids.csv",
        licence="believed to be PhysioNet's credentialed licence",
        layout="mimic_5x200.csv, with Path, Report and a 0/1 column for each class; the images here or in mimic_cxr/",
        aliases=("MIMIC_5x200",),
    ),
)

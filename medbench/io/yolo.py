"""YOLO's text files: one for each image, with a line `class x_center y_center width height [confidence]` per box."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from medbench.errors import MedbenchError, first_line
from medbench.io.annotations import Annotations
from medbench.io.boxes import LARGEST_FRACTION
from medbench.io.folders import files_in
from medbench.io.images import SUFFIXES
from medbench.io.table import Table
from medbench.io.text import read_text, tidy

CENTRED = ("x_center", "y_center", "width", "height")
_NAME_LISTS = ("classes.txt", "_darknet.labels")
_NOT_LABELS = re.compile(r"\..*|readme.*|classes|train|val|valid|test", re.IGNORECASE)
_BOX_LINE = re.compile(r"[^\s,;]+([\s,;]+[-+]?[\d.][\d.eE+-]*+){4,}[\s,;]*")


def label_files(paths: Iterable[Path]) -> list[Path]:
    """Return the text files among `paths`, without the lists of classes and of images that lie beside the labels."""
    return sorted(path for path in paths if path.suffix.lower() == ".txt" and not _NOT_LABELS.fullmatch(path.stem))


def begin_with_boxes(paths: Iterable[Path]) -> bool:
    """Tell whether any of the files starts with a class and a box, as a report or a table does not."""
    return any(_BOX_LINE.fullmatch(tidy(read_text(path).lstrip().partition("\n")[0])) for path in paths)


def labels_of(path: Path) -> list[Path]:
    """Return the label files that `path` stands for: itself, those in it, or those in its labels/ folder."""
    return label_files(files_in(path) if path.is_dir() else [path]) or label_files(files_in(path / "labels"))


def read_yolo(path: Path) -> Annotations:
    """Read a folder of label files. The pictures that go with them, if any, say which images there are."""
    paths = labels_of(path)
    folder = paths[0].parent
    pictures = _pictures(folder) if path.is_dir() else {}
    pictures = pictures if pictures.keys() & {file.stem for file in paths} else {}
    images = sorted({*pictures, *(file.stem for file in paths)})
    return Annotations(
        str(path), "YOLO", read_labels(paths, str(path)), images, classes=class_names(folder), pictures=pictures
    )


def read_labels(paths: Sequence[Path], source: str) -> Table | None:
    """Return one row per box, in fractions of the image, or None if the files are empty."""
    rows, places = [], []
    for path in paths:
        for number, line in enumerate(map(tidy, read_text(path).split("\n")), start=1):
            cells = re.split(r"\s*[;,]\s+|\s*;|\s+", line) if re.search(r"[\s;]", line) else line.split(",")
            if not (cells := [cell for cell in cells if cell]):
                continue
            if len(cells) not in (5, 6):
                raise MedbenchError(
                    f"{path}, line {number} has {len(cells)} values. Give class, x_center, y_center, width, height "
                    "and, in predictions, the confidence. Export polygons, rotated boxes and keypoints as plain boxes."
                )
            rows.append([path.stem, *cells, ""][:7])
            places.append(f"{number} of {path.name}")
    if not rows:
        return None
    columns = dict(zip(("image_id", "class_id", *CENTRED, "confidence"), np.array(rows, object).T, strict=True))
    if not any(columns["confidence"]):
        del columns["confidence"]
    table = Table(source, columns, np.array(places))
    for header in list(columns)[2:]:
        table.refuse(
            np.abs(table.numbers_or_nan(header)) > LARGEST_FRACTION,
            header,
            "YOLO's values run from 0 to 1, with the confidence last. Divide pixels by the image's width and height.",
        )
    return table


def class_names(folder: Path) -> dict[str, str]:
    """Return each class number's name, from the nearest classes.txt, obj.names or data.yaml to `folder`."""
    folder = folder.resolve()
    nested = "labels" in (folder.name.lower(), folder.parent.name.lower())
    for place in [folder, *folder.parents][: 3 if nested else 2]:
        lists = {path: names for path in files_in(place) if (names := _names_in(path))}
        if len({tuple(names.items()) for names in lists.values()}) > 1:
            raise MedbenchError(f"{' and '.join(map(str, lists))} name the classes differently. Keep one of them.")
        if lists:
            return next(iter(lists.values()))
    return {}


def read_settings(path: Path) -> dict[str, Any]:
    """Return a data.yaml's content, or nothing for any other file."""
    text = read_text(path) if path.suffix.lower() in (".yaml", ".yml") else ""
    if not re.search(r"^names\s*:", text, re.MULTILINE):
        return {}
    try:
        content = yaml.load(text, yaml.BaseLoader)  # every value stays text, so a class may be named "no"
    except (yaml.YAMLError, RecursionError) as error:
        raise MedbenchError(f"{path} is not YAML ({first_line(error)}). Correct it.") from error
    return content if isinstance(content, dict) else {}


def _names_in(path: Path) -> dict[str, str]:
    if path.name.lower() in _NAME_LISTS or path.suffix.lower() == ".names":
        names = list(filter(None, map(tidy, read_text(path).split("\n"))))
    else:
        names = read_settings(path).get("names", [])
    pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else ())
    return {str(number): tidy(name) for number, name in pairs if isinstance(name, str)}


def _pictures(folder: Path) -> dict[str, Path]:
    """Return the pictures beside the labels, or else those where the last labels/ of their path is images/."""
    parts = folder.resolve().parts
    twins = [Path(*parts[:at], "images", *parts[at + 1 :]) for at, part in enumerate(parts) if part == "labels"]
    for place in [folder, *twins[-1:]]:
        if found := {path.stem: path for path in files_in(place) if path.suffix.lower() in SUFFIXES}:
            return found
    return {}

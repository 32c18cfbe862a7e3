"""Objects in images, from COCO JSON, VOC XML, Kaggle's strings or one mapping per image, with one row per object."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.io.folders import files_in
from medbench.io.table import Table
from medbench.io.table_files import from_records, to_numpy
from medbench.io.text import parse_json, read_text

LARGEST_XML_BYTES = 50_000_000
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ANNOTATION_KEYS = ("image_id", "category_id", "bbox", "score", "confidence", "conf", "iscrowd")
_BULKY_KEYS = ("segmentation", "keypoints", "attributes", "area")


@dataclass(frozen=True)
class Annotations:
    """`images` lists every image where the format does, those with no object included.

    `file_names` and `classes` give the other names that the image and class numbers go by. `spaces` holds the height
    and width that the file claims for an image, `details` whatever else it says of each, and `pictures` their files.
    """

    source: str
    format: str
    objects: Table | None
    images: list[str] | None = None
    file_names: list[str] | None = None
    classes: dict[str, str] = field(default_factory=dict)
    spaces: dict[str, tuple[float, ...]] = field(default_factory=dict)
    details: Table | None = None
    pictures: dict[str, Path] = field(default_factory=dict)


def read_coco(path: Path) -> Annotations:
    """Read a whole dataset, or a list of results, which may have further keys as a table has further columns."""
    content = parse_json(read_text(path), path)
    whole = content if isinstance(content, dict) else {"annotations": content}
    tables = {name: whole.get(name, []) for name in ("annotations", "images", "categories")}
    if "annotations" not in whole or not all(isinstance(table, list) for table in tables.values()):
        raise MedbenchError(f"{path} is not COCO JSON. Give a list of results, or images, annotations and categories.")

    def table_of(name: str, kept: Callable[[str, Any], bool]) -> Table | None:
        records = [
            {key: value for key, value in entry.items() if kept(key, value)} if isinstance(entry, dict) else entry
            for entry in tables[name]
        ]
        return from_records(records, str(path), range(1, len(records) + 1), f"{name} entry") if records else None

    def column(table: Table, name: str) -> list[str]:
        return table.filled(table.require((), name, name)).tolist()

    images = table_of("images", lambda _, value: not isinstance(value, list | dict))
    categories = table_of("categories", lambda key, _: key in ("id", "name"))
    spaces = {}
    if images and {"height", "width"} <= set(images.columns):
        stated = zip(column(images, "id"), images.texts("height"), images.texts("width"), strict=True)
        spaces = {image: space for image, *sides in stated if (space := _space(sides))}
    return Annotations(
        str(path),
        "COCO",
        table_of("annotations", lambda key, _: key in _ANNOTATION_KEYS if whole is content else key not in _BULKY_KEYS),
        column(images, "id") if images else None,
        images.texts("file_name").tolist() if images and "file_name" in images.columns else None,
        dict(zip(column(categories, "id"), column(categories, "name"), strict=True)) if categories else {},
        spaces,
        images,
    )


def read_voc(path: Path) -> Annotations:
    """Read one XML file per image, whose id is the file's stem. Predictions have a <score> per object."""
    paths = files_in(path, ".xml") or [path]
    records, places, spaces = [], [], {}
    for file in paths:
        root = _parse_xml(file)
        if space := _space([root.findtext(f"{{*}}size/{{*}}{side}") or "" for side in ("height", "width")]):
            spaces[file.stem] = space
        for number, element in enumerate(root.iterfind("{*}object"), start=1):
            fields = {name: element.findtext(f"{{*}}{name}") for name in ("name", "difficult", "score", "confidence")}
            corners = {name: element.findtext(f"{{*}}bndbox/{{*}}{name}") for name in CORNERS}
            records.append(
                {"image_id": file.stem, **{name: text for name, text in fields.items() if text is not None}, **corners}
            )
            places.append(f"{number} of {file.name}")
    objects = _placed(records, str(path), places)
    return Annotations(str(path), "VOC", objects, [file.stem for file in paths], spaces=spaces)


def from_images(images: Sequence[Any], source: str) -> Annotations:
    """Read one mapping per image: `boxes` as corners (objects, 4), and `labels`, `scores`, `iscrowd` or `difficult`.

    Images are numbered by their position. An `image_id` in every mapping gives them names as well.
    """
    records, places, names = [], [], []
    for index, image in enumerate(images):
        where = f"{source}[{index}]"
        if not isinstance(image, Mapping) or "boxes" not in image:
            raise MedbenchError(f'{where} has no "boxes". Give one mapping per image, with boxes, labels and scores.')
        arrays = {
            key: to_numpy(image[key], where)
            for key in ("boxes", "labels", "scores", "iscrowd", "difficult")
            if key in image
        }
        if "image_id" in image:
            names.append("/".join(map(str, to_numpy(image["image_id"], where).ravel().tolist())))
        if ignored := [key for key in image if _is_misspelt(key, arrays)]:
            raise MedbenchError(f"{where} has the key {ignored[0]!r}. Name classes labels, and confidences scores.")
        boxes = arrays.pop("boxes")
        count = len(boxes) if boxes.size else 0
        if (count and boxes.shape != (count, 4)) or any(array.shape != (count,) for array in arrays.values()):
            shapes = listing(f"{key} {array.shape}" for key, array in {"boxes": boxes, **arrays}.items())
            raise MedbenchError(
                f"{where} has {shapes}. Give boxes as (objects, 4), and one value per box for the rest."
            )
        columns = dict(zip(CORNERS, boxes.reshape(count, 4).T, strict=True)) | arrays
        records += [
            {"image_id": index, **{key: values[at].item() for key, values in columns.items()}} for at in range(count)
        ]
        places += [f"{at} of image {index}" for at in range(count)]
    positions = [str(index) for index in range(len(images))]
    objects = _placed(records, source, places)
    return Annotations(source, "mappings", objects, positions, names if len(names) == len(images) else None)


def _is_misspelt(key: Any, arrays: Mapping[str, np.ndarray]) -> bool:
    return "labels" not in arrays and bool(re.search("label|class|categor|cls", str(key), re.IGNORECASE))


def from_prediction_strings(table: Table, header: str) -> Table:
    """Give each box in a Kaggle submission's cells a row of its own, and likewise each image that has none.

    A box is `confidence x y width height` (RSNA's pneumonia) or `class confidence xmin ymin xmax ymax` (VinBigData).
    """
    cells: list[list[str]] = [
        [] if blank else text.split() for text, blank in zip(table.texts(header), table.blanks(header), strict=True)
    ]
    counts = np.array([len(words) for words in cells])
    fitting = []
    for names in (("confidence", "x", "y", "width", "height"), ("class", "confidence", *CORNERS)):
        if not (counts % len(names)).any():
            values = np.array([word for words in cells for word in words or [""] * len(names)], object)
            rows = table.take(np.repeat(np.arange(len(table)), np.maximum(counts // len(names), 1)))
            others = {name: column for name, column in rows.columns.items() if name != header}
            boxes = replace(rows, columns=others | dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))
            confidences = boxes.numbers_or_nan("confidence")[~boxes.blanks("confidence")]
            if ((confidences >= 0) & (confidences <= 1)).all():
                fitting.append(boxes)
    if not fitting or (len(fitting) > 1 and counts.any()):
        raise MedbenchError(
            f"{table.source}: {header} does not establish its boxes' form. Give every box as `confidence x y width "
            "height`, or every box as `class confidence xmin ymin xmax ymax`, or give a table with a row for each box."
        )
    return fitting[0]


def _space(sides: Sequence[str]) -> tuple[float, ...] | None:
    """Return the height and width, or None where a tool wrote 0 or nothing for a size that it did not know."""
    stated = all(re.fullmatch(r"[1-9]\d*(\.0*)?", side.strip()) for side in sides)
    return tuple(map(float, sides)) if stated else None


def _placed(records: list[dict[str, Any]], source: str, places: list[str]) -> Table | None:
    if not records:
        return None
    return Table(
        source, from_records(records, source, range(len(records)), "object").columns, np.array(places), "object"
    )


def _parse_xml(path: Path) -> ElementTree.Element:
    if path.stat().st_size > LARGEST_XML_BYTES:
        raise MedbenchError(f"{path} is over the {LARGEST_XML_BYTES / 1e6:g} MB limit for one image's annotations.")
    text = re.sub(r"^\s*<\?xml[^>]*>", lambda match: "\n" * match[0].count("\n"), read_text(path))
    if "<!ENTITY" in text:
        raise MedbenchError(f"{path} defines XML entities, which can expand without limit. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise MedbenchError(f"{path} is not well-formed XML ({error}). Correct it.") from error
    if not root.tag.endswith("annotation"):
        raise MedbenchError(f"{path} has no <annotation> at its root, so it is not VOC XML. Move it out of the folder.")
    return root

"""Objects in images, from COCO JSON, VOC XML or one record per image, as a sheet with one row per object."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.io.table import Table
from medbench.io.table_files import from_records, to_numpy
from medbench.io.text import parse_json, read_text

LARGEST_XML_BYTES = 50_000_000
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Annotations:
    """`images` lists every image where the format does, those with no object included.

    `file_names` and `classes` give the other names that COCO's image and category numbers go by. `spaces` holds
    the height and width that the file claims for an image.
    """

    source: str
    objects: Table | None
    images: list[str] | None = None
    file_names: list[str] | None = None
    classes: dict[str, str] = field(default_factory=dict)
    spaces: dict[str, tuple[float, ...]] = field(default_factory=dict)


def read_coco(path: Path) -> Annotations:
    """A whole dataset, or a list of results."""
    content = parse_json(read_text(path), path)
    whole = content if isinstance(content, dict) else {"annotations": content}
    tables = {name: whole.get(name, []) for name in ("annotations", "images", "categories")}
    if "annotations" not in whole or not all(isinstance(table, list) for table in tables.values()):
        raise MedbenchError(f"{path} is not COCO JSON. Give a list of results, or images, annotations and categories.")

    def sheet(name: str, *keys: str) -> Table | None:
        records = [
            {key: entry[key] for key in keys if key in entry} if isinstance(entry, dict) else entry
            for entry in tables[name]
        ]
        return from_records(records, str(path), range(1, len(records) + 1), f"{name} entry") if records else None

    def column(table: Table, name: str) -> list[str]:
        return table.filled(table.require((), name, name)).tolist()

    images, categories = sheet("images", "id", "file_name", "height", "width"), sheet("categories", "id", "name")
    sized = images and {"height", "width"} <= set(images.columns)
    stated = (
        zip(column(images, "id"), images.texts("height"), images.texts("width"), strict=True)
        if images and sized
        else ()
    )
    return Annotations(
        str(path),
        sheet("annotations", "image_id", "category_id", "bbox", "score", "iscrowd"),
        column(images, "id") if images else None,
        images.texts("file_name").tolist() if images and "file_name" in images.columns else None,
        dict(zip(column(categories, "id"), column(categories, "name"), strict=True)) if categories else {},
        {image: space for image, *sides in stated if (space := _space(sides))},
    )


def read_voc(path: Path) -> Annotations:
    """A folder with one XML file per image, whose id is the file's stem. Predictions have a <score> per object."""
    paths = sorted(path.glob("[!.]*.[xX][mM][lL]")) if path.is_dir() else [path]
    if not paths:
        raise MedbenchError(f"{path} holds no VOC XML files. Give the folder that does, often named Annotations.")
    records, places, spaces = [], [], {}
    for file in paths:
        root = _parse_xml(file)
        if space := _space([root.findtext(f"{{*}}size/{{*}}{side}") or "" for side in ("height", "width")]):
            spaces[file.stem] = space
        for number, element in enumerate(root.iterfind("{*}object"), start=1):
            fields = {name: element.findtext(f"{{*}}{name}") for name in ("name", "difficult", "score", "confidence")}
            corners = {name: element.findtext(f"{{*}}bndbox/{{*}}{name}") for name in CORNERS}
            records.append(
                {"id": file.stem, **{name: text for name, text in fields.items() if text is not None}, **corners}
            )
            places.append(f"{number} of {file.name}")
    return Annotations(str(path), _placed(records, str(path), places), [file.stem for file in paths], spaces=spaces)


def from_images(images: Sequence[Any], source: str) -> Annotations:
    """One mapping per image, with `boxes` as corners (objects, 4), and `labels`, `scores`, `iscrowd` or `difficult`."""
    records, places = [], []
    for index, image in enumerate(images):
        where = f"{source}[{index}]"
        if not isinstance(image, Mapping) or "boxes" not in image:
            raise MedbenchError(f'{where} has no "boxes". Give one mapping per image, with boxes, labels and scores.')
        arrays = {
            key: to_numpy(image[key], where)
            for key in ("boxes", "labels", "scores", "iscrowd", "difficult")
            if key in image
        }
        boxes = arrays.pop("boxes")
        count = len(boxes) if boxes.size else 0
        if (count and boxes.shape != (count, 4)) or any(array.shape != (count,) for array in arrays.values()):
            shapes = listing(f"{key} {array.shape}" for key, array in {"boxes": boxes, **arrays}.items())
            raise MedbenchError(
                f"{where} has {shapes}. Give boxes as (objects, 4), and one value per box for the rest."
            )
        columns = dict(zip(CORNERS, boxes.reshape(count, 4).T, strict=True)) | arrays
        records += [{"id": index, **{key: values[at].item() for key, values in columns.items()}} for at in range(count)]
        places += [f"{at} of image {index}" for at in range(count)]
    return Annotations(source, _placed(records, source, places), [str(index) for index in range(len(images))])


def _space(sides: Sequence[str]) -> tuple[float, ...] | None:
    """Some tools write 0 or nothing for a size that they do not know."""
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

"""The columns of a table that hold its boxes or ellipses, and the sizes of their images."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from medbench.errors import MedbenchError, listing
from medbench.io.boxes import as_xywh
from medbench.io.table import Table, plain

PREDICTION_STRING = "predictionstring"
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
)
_CENTRES = (
    ("cx", "cy"),
    ("xc", "yc"),
    ("xmid", "ymid"),
    *((f"x{word}", f"y{word}") for word in ("center", "centre")),
    *((f"{word}x", f"{word}y") for word in ("center", "centre")),
)
_ORIGINS = {("x", "y"): "xywh"} | {form[:2]: "xywh" for form in _CORNERS} | dict.fromkeys(_CENTRES, "cxcywh")
_SIZES = (("w", "h"), ("width", "height"))
_SEMI_AXES = (("a", "b"), ("semimajor", "semiminor"), ("semimajoraxis", "semiminoraxis"), ("rx", "ry"))
_DEGREES, _RADIANS = ("angledeg", "angledegrees", "degrees", "thetadeg"), ("angle", "theta", "anglerad")
_BOX_WORD = r"(?:pred|predicted|true|gt)?(?:(?:bounding|bnd|b)?box(?:es)?|bb|roi|rect)"
_PREFIX = re.compile(rf"^(?:{_BOX_WORD}|predicted|pred|true|gt)")
_UNIT = re.compile(r"(?:norm|normali[sz]ed|rel|px)$")
_IMAGE_SIDE = re.compile(r"(?:image|img|im|orig|original|originalimage)(?=w$|h$|width$|height$)")
HEADERS = ("cx", "cy", "xmin", "x1", "xcenter", "width", "w", "h", "bbox", "bbox0", PREDICTION_STRING)


@dataclass(frozen=True)
class Geometry:
    """The headers of a shape's numbers, and of the width and height of its image if the table may have those.

    `form` is one of the forms of a box, or for an ellipse the unit of its angle.
    """

    headers: tuple[str, ...]
    form: str
    sides: tuple[str, ...] = ()


def task_of(table: Table) -> str | None:
    """Return the task, ellipse or detection, whose shapes the headers speak of, if either."""
    if _groups(table, _CENTRES) and _groups(table, _SEMI_AXES):
        return "ellipse"
    table = with_box_cells_split(table)
    if table.find([PREDICTION_STRING]) or _box_forms(table, units=True) or table.find(["xmin"]):
        return "detection"
    return "ellipse" if table.find(["cx"]) else None


def with_box_cells_split(table: Table) -> Table:
    """Split a column of boxes such as `[10, 20, 30, 40]` into four columns."""
    columns = dict(table.columns)
    for header in table.columns:
        if re.fullmatch(_BOX_WORD, plain(header)):
            cells = [
                re.findall(r"[^\s,;|()\[\]]+", text) for text in np.where(table.blanks(header), "", table.texts(header))
            ]
            if any(len(numbers) == 4 for numbers in cells):
                table.refuse(np.array([len(numbers) not in (0, 4) for numbers in cells]), header, "Give four numbers.")
                del columns[header]
                parts = np.array([numbers or [""] * 4 for numbers in cells], object).T
                columns |= {f"{header}_{at}": part for at, part in enumerate(parts)}
    return replace(table, columns=columns)


def box_columns(table: Table) -> Geometry:
    forms = _box_forms(table, units=False) or _box_forms(table, units=True)
    if not forms:
        raise MedbenchError(
            f"{table.source} has no boxes, only: {listing(table.columns, 20)}. Give columns xmin, ymin, xmax, ymax, "
            "or x, y, width, height, or x_center, y_center, width, height."
        )
    for header in table.columns:
        if _key(header) in ("zmin", "z1", "x3", "bbox4", "4", "angle", "rotation", *_DEGREES):
            table.refuse(
                np.nan_to_num(table.numbers_or_nan(header)) != 0,
                header,
                "Only upright 2D boxes are scored. Remove the column if it is no part of the box.",
            )
    # Corners say the most, since a width and height beside them may be the image's.
    rivals = [each for each in forms if each.form == "xyxy"] or [each for each in forms if each.form == forms[0].form]
    if len({each.headers[:2] for each in rivals}) > 1:
        both = " and ".join(listing(each.headers) for each in rivals[:2])
        raise MedbenchError(f"{table.source} has two boxes in each row: {both}. Remove one of them.")
    # Of two widths and heights, the larger are the image's.
    found = min(rivals, key=lambda each: np.nansum([table.numbers_or_nan(name) for name in each.headers[2:]]))
    named = {_IMAGE_SIDE.sub("", plain(name))[0]: name for name in table.columns if _IMAGE_SIDE.match(plain(name))}
    spare = [pair for pair in _groups(table, _SIZES) if pair != found.headers[2:] and _are_sides(table, pair, found)]
    return replace(found, sides=(named["w"], named["h"]) if len(named) == 2 else next(iter(spare), ()))


def ellipse_columns(table: Table) -> Geometry:
    centres, axes = _groups(table, _CENTRES) or _groups(table, [("x", "y")]), _groups(table, _SEMI_AXES)
    degrees, radians = (_groups(table, [(name,) for name in names]) for names in (_DEGREES, _RADIANS))
    if len(centres) != 1 or len(axes) != 1 or not (degrees or radians):
        raise MedbenchError(
            f"{table.source} has the columns {listing(table.columns, 20)}. For an ellipse, give one each of cx, cy, "
            "the semi-axes a and b, and angle in radians or angle_deg."
        )
    return Geometry((*centres[0], *axes[0], *(degrees or radians)[0]), "degrees" if degrees else "radians")


def is_geometry(header: str) -> bool:
    """Tell whether the header names a coordinate or a size, whichever of them are used."""
    names = {name for group in (*_CORNERS, *_ORIGINS, *_SIZES, _DEGREES, _RADIANS) for name in group}
    return _key(header, units=True) in {*names, "area"} or bool(_IMAGE_SIDE.match(plain(header)))


def _key(header: str, *, units: bool = False) -> str:
    key = _PREFIX.sub("", plain(header))
    return _UNIT.sub("", key) if units else key


def _groups(table: Table, forms: Iterable[tuple[str, ...]], *, units: bool = False) -> list[tuple[str, ...]]:
    """Return the headers of each form that the table has in full."""
    headers: dict[str, list[str]] = {}
    for header in table.columns:
        headers.setdefault(_key(header, units=units), []).append(header)
    return [group for form in forms for group in zip(*(sorted(headers.get(key, ())) for key in form), strict=False)]


def _box_forms(table: Table, *, units: bool) -> list[Geometry]:
    vectors = [group for group in _groups(table, [tuple("0123")]) if re.match(_BOX_WORD, plain(group[0]))]
    return [
        *(Geometry(group, "xyxy") for group in _groups(table, _CORNERS, units=units)),
        *(Geometry(group, "xywh") for group in vectors),
        *(
            Geometry((*origin, *size), form)
            for names, form in _ORIGINS.items()
            for origin in _groups(table, [names], units=units)
            for size in _groups(table, _SIZES, units=units)
        ),
    ]


def _are_sides(table: Table, pair: tuple[str, ...], box: Geometry) -> bool:
    """Tell whether a further width and height are whole numbers that hold most boxes, and so not the box's own."""
    numbers, sides = (np.column_stack([table.numbers_or_nan(name) for name in names]) for names in (box.headers, pair))
    own = as_xywh(numbers, box.form)[:, 2:]
    known = np.isfinite(own + sides).all(axis=1)
    holds = (sides > own + 1).any(axis=1) & (sides % 1 == 0).all(axis=1) & (sides > numbers[:, :2]).all(axis=1)
    return bool(known.any() and holds[known].mean() > 0.9)

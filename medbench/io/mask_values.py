"""What the values in a set of masks mean. That is settled for the whole set, and never file by file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medbench.arrays import bounding_box
from medbench.errors import MedbenchError, listing
from medbench.io.masks import Mask

WHITES = frozenset({255, 65_535})
LARGEST_CLASS_INDEX = 65_535
SMALL_INDEX = 64  # a value below this is a class index sooner than a shade of grey
_MANY_SHADES = 32
_MOST_VALUES_KEPT = 256
_CLEAR_BORDER = 0.9


@dataclass(frozen=True)
class Tally:
    """A mask whose pixels were replaced by their distinct values, with the count of each value on its border."""

    mask: Mask
    border: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, mask: Mask, scored: np.ndarray | None = None) -> "Tally":
        pixels = mask.pixels[bounding_box(mask.pixels)].ravel("K") if scored is None else mask.pixels[scored]
        marked, total = pixels[pixels != 0], mask.pixels.size if scored is None else len(pixels)
        if marked.dtype.kind == "f" and len(fractions := marked[marked % 1 != 0]):
            values = np.array(
                [fractions[0], *(extreme(mask.pixels if scored is None else pixels) for extreme in (np.min, np.max))]
            )
        else:
            values = np.append(counted(marked)[0], [0] if len(marked) < total else []).astype(pixels.dtype)
        values = np.unique(values)
        kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES_KEPT)).round().astype(int)
        sides = [np.moveaxis(mask.pixels, axis, 0)[[0, -1]].ravel() for axis in range(mask.pixels.ndim)]
        edge, counts = np.unique(np.concatenate(sides), return_counts=True)
        commonest = np.argsort(-counts)[:_MANY_SHADES]
        return cls(replace(mask, pixels=values[kept]), (edge[commonest], counts[commonest]))


class Coding:
    """How a set of masks is coded. `files` holds each file's name and values, without the `ignore` value."""

    def __init__(self, tallies: Sequence[Tally], ignore: int | None = None) -> None:
        masks = [tally.mask for tally in tallies]
        self.by_shade = _by_shade([mask for mask in masks if mask.palette is not None])
        self.by_stored_value = _by_stored_value([tally for tally in tallies if tally.mask.min_is_white])
        _check_segments(masks)
        shared: dict[frozenset[float], set[float]] = {}  # most files have the same values, which are then held once
        found = (set(self.shown(mask).tolist()) - {ignore} for mask in masks)
        self.files = [
            (mask.name, shared.setdefault(frozenset(own), own)) for mask, own in zip(masks, found, strict=True)
        ]
        self.values: set[float] = set().union(*(values for _, values in self.files))
        self.border: Counter[float] = Counter()
        for tally in tallies:
            edge, counts = tally.border
            for value, count in zip(self.shown(replace(tally.mask, pixels=edge)).tolist(), counts, strict=True):
                self.border[value] += 0 if value == ignore else int(count)
        self.forms = sorted({self._form(mask) for mask in masks})
        self.lossy = next((mask.name for mask in masks if mask.form == "JPEG"), None)
        self.full_scale = max((mask.full_scale for mask in masks), default=1)
        ignored = ignore in WHITES and any(ignore in self.shown(mask).tolist() for mask in masks)
        self.object_ignored = ignored and self.values <= {0}  # `ignore` is all that the masks mark

    def shown(self, mask: Mask) -> np.ndarray:
        """Return the mask's values, after its palette and its min-is-white tag."""
        if mask.palette is not None and self.by_shade:
            return mask.palette[:, 0][mask.pixels]
        if mask.min_is_white and self.by_stored_value:
            return mask.pixels.dtype.type(mask.full_scale) - mask.pixels
        return mask.pixels

    @property
    def white(self) -> bool:
        """Tell whether the set is black and white, in which case white is class 1."""
        return bool(self.values & WHITES) and self.values <= {0, *WHITES}

    @property
    def whole(self) -> bool:
        """Tell whether every value could be a class index."""
        return all(value % 1 == 0 and 0 <= value <= LARGEST_CLASS_INDEX for value in self.values)

    @property
    def graded(self) -> str | None:
        """Return the name of a file that holds probabilities or soft edges."""
        for name, values in self.files:
            shades = self.full_scale > 1 and len(values) > _MANY_SHADES and max(values) > self.full_scale / 2
            if shades or any(value % 1 for value in values):
                return name
        return self.lossy

    def mixed_white(self) -> str | None:
        """Return why 255 may be the object in some files, and mark unscored pixels in others."""
        plain = [name for name, values in self.files if values & WHITES and values <= {0, *WHITES}]
        for name, values in self.files if plain else ():
            others = values - {0, *WHITES}
            if others and max(others) < (SMALL_INDEX if values & WHITES else 2 * SMALL_INDEX):
                return (
                    f"{plain[0]} marks pixels only with 255, and {name} holds {spelt(values)}, so 255 could be the "
                    "object or could mark unscored pixels."
                )
        return None

    def background(self, share: float = _CLEAR_BORDER) -> int:
        """Return the value that fills at least this share of the masks' borders, or else 0."""
        value, count = (self.border.most_common(1) or [(0, 0)])[0]
        return int(value) if count and count >= share * self.border.total() and len(self.values) > 1 else 0

    def holding(self, values: set[float] | frozenset[int]) -> tuple[str, set[float]]:
        """Return the file with the most values, among those that hold one of these."""
        return max((file for file in self.files if file[1] & values), key=lambda file: len(file[1]))

    def _form(self, mask: Mask) -> str:
        if mask.palette is not None:
            return f"{mask.form} (by its palette's {'shades' if self.by_shade else 'indices'})"
        if mask.min_is_white:
            return f"min-is-white {mask.form} ({'by its stored values' if self.by_stored_value else 'as it is shown'})"
        return mask.form


def counted(whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of a flat array of whole numbers, and their counts."""
    if not len(whole) or whole.min() < 0 or whole.max() > 2**20:
        return np.unique(whole, return_counts=True)
    counts = np.bincount(whole.astype(np.intp))
    return np.flatnonzero(counts), counts[counts > 0]


def perhaps_unscored(values: set[float]) -> list[int]:
    """Return the value, if any, that may mark unscored pixels in masks that hold both white and other values."""
    between = values - {0, *WHITES}
    if max(between, default=0) < SMALL_INDEX:
        return [int(max(values))]
    return [int(max(between))] if len(between) == 1 else []


def spelt(values: set[float]) -> str:
    if len(values) > 6 or any(value % 1 for value in values):
        return f"values from {min(values):g} to {max(values):g}"
    return f"the value{'s' if len(values) > 1 else ''} {listing(map(int, sorted(values)), 6)}"


def _by_shade(masks: list[Mask]) -> bool:
    """Tell whether palettes are read by their shades: if they are grey, or only their greys and white are used."""
    palettes = [(mask, mask.palette) for mask in masks if mask.palette is not None]
    used = np.concatenate([np.zeros((0, 3)), *(palette[mask.pixels] for mask, palette in palettes)])
    grey = not any(np.ptp(palette, axis=1).any() for _, palette in palettes)
    if grey or (not np.ptp(used, axis=1).any() and (used == 255).any()):
        return True
    colours: dict[int, tuple[list[int], str]] = {}
    indices: dict[tuple[int, ...], tuple[int, Mask]] = {}
    for mask, palette in palettes:
        for index in mask.pixels.tolist():
            colour, first = colours.setdefault(index, (palette[index].tolist(), mask.name))
            other, holder = indices.setdefault(tuple(palette[index]), (index, mask))
            # One palette may well give two classes the same colour.
            moved = other != index and (palette[other] != palette[index]).any()
            if moved or colour != palette[index].tolist():
                raise MedbenchError(
                    f"{mask.name} and {holder.name if moved else first} number their palettes' colours differently. "
                    "Save them with one palette, or as class indices."
                )
    return False


def _by_stored_value(tallies: list[Tally]) -> bool:
    """Tell whether min-is-white masks mean the opposite of what a viewer shows.

    tifffile tags a boolean array so, and ImageJ a mask with an inverted table. Both store the background as 0. The
    border shows which it is, and where objects fill much of it, the writer does.
    """
    light = sum(tally.border[1][tally.border[0] > tally.mask.full_scale / 2].sum() for tally in tallies)
    share = light / max(sum(tally.border[1].sum() for tally in tallies), 1)
    if max(share, 1 - share) >= _CLEAR_BORDER:
        return bool(share > 0.5)
    return all(tally.mask.from_booleans for tally in tallies)


def _check_segments(masks: list[Mask]) -> None:
    first: dict[str, tuple[int, str]] = {}
    for mask in masks:
        for segment, value in mask.segments.items():
            other, name = first.setdefault(segment, (value, mask.name))
            if other != value:
                raise MedbenchError(
                    f"The segment {segment!r} is {value} in {mask.name}, and {other} in {name}. "
                    "Export the segmentations with one colour table."
                )

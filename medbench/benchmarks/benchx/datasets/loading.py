"""What `dataset` means for each task: a public set, the phantom, a user's table, or "auto"."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors import safe_open

from medbench.benchmarks.benchx.datasets import case_reports, labelled, masked, own, reported
from medbench.benchmarks.benchx.datasets.base import MASKED_SIDE, TASKS
from medbench.benchmarks.benchx.datasets.lists import apply_lists, find_lists
from medbench.benchmarks.benchx.datasets.masks import MaskFile
from medbench.benchmarks.benchx.datasets.phantom import phantom
from medbench.benchmarks.benchx.datasets.prepare import prepare
from medbench.benchmarks.benchx.datasets.splits import complete_splits, fractions_of
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import SPLITS, Dataset, Split, stand_in_note
from medbench.data.choices import Choices
from medbench.data.faults import lost, refuse_if_most, summary_of
from medbench.data.finding import Located, locate, own_name
from medbench.data.leaks import guarded
from medbench.data.listing import Listing
from medbench.data.own import CASES_TABLE
from medbench.data.public.downloads import set_name
from medbench.data.public.regions import SETS
from medbench.data.sources import by_name
from medbench.data.splitting import split_listing, split_public
from medbench.errors import MedbenchError, Unavailable, listing
from medbench.methods.datasets import choices_of
from medbench.training.checkpoint import find_checkpoint
from medbench.training.features import digests_of

SEEN = "seen"  # a checkpoint's array of the images that trained or selected it
_KERMANY = SETS["kermany_lung_cxr"]
_BENCHX = (*labelled.SOURCES, *masked.SOURCES, *reported.SOURCES)


def _list_kermany(folder: Path, task: str) -> Listing:
    found = replace(_KERMANY.listing(folder, task), side=MASKED_SIDE, label_names=("NORMAL", "PNEUMONIA"), complete=0)
    for case in found.cases:
        image, mask, label = case.image, case.mask, str(case.label).upper()
        known = label in found.label_names
        case.name, case.fault = None, None if image.is_file() else lost("missing image", f"{image} does not exist.")
        case.classes = (found.label_names.index(label),) if known else lost("no label", f"{image}: {label}.")
        case.drawing = MaskFile(mask) if mask and mask.is_file() else lost("missing mask", f"{image} has no mask.")
    split_public(found)
    return found


def _holds_kermany(folder: Path) -> bool:
    return _KERMANY.holds(folder) and (folder / "chest_xray").is_dir()


SOURCES = by_name(
    replace(_KERMANY, tasks=TASKS[:2], list_cases=_list_kermany, holds=_holds_kermany), *case_reports.SOURCES, *_BENCHX
)


def load(params: BenchXParameters) -> Dataset:
    choices = choices_of(params)
    auto = _KERMANY.name if params.task in SOURCES[_KERMANY.name].tasks else "covid_cxr_notes"
    if params.task == "segmentation" and not SOURCES[auto].find():
        auto = "covid_cxr"  # it downloads, but has too few negative cases to classify
    located = _recognised(locate(choices, SOURCES, auto), params.task)
    if located.path is None:
        dataset = _phantom(params, located.stands_in)
    elif located.source:
        dataset = _public(located.source.listing(located.path.resolve(), params.task), params)
    else:
        dataset = _own(located, params, choices)
    dataset = guarded(
        dataset, choices, also_seen=partial(_prepared_alike, params.checkpoint) if params.checkpoint else None
    )
    if dataset.folded_from:
        dataset = replace(dataset, fractions=fractions_of(dataset.splits["train"].multi_hot(len(dataset.classes))))
    trains = params.checkpoint is None and not params.needs_text
    needed = SPLITS if trains else () if params.checkpoint else ["test"]
    if absent := [split for split in needed if split not in dataset.splits]:
        untrained = "" if "test" in absent else ', or set checkpoint or transfer="zero_shot" to do without training'
        message = (
            f"{dataset.name} has no usable case in {listing(absent)}. Add some{untrained}. {summary_of(dataset.faults)}"
        )
        raise MedbenchError(message.strip())
    return dataset


def seen_in(*splits: Split) -> np.ndarray:
    """Digests of the images as they were prepared."""
    digests = b"".join(digest[:8] for split in splits for digest in digests_of(split.images))
    return np.frombuffer(digests, np.uint64)


def _prepared_alike(checkpoint: str, split: Split) -> np.ndarray:
    with safe_open(find_checkpoint(checkpoint), framework="numpy") as file:
        seen = file.get_tensor(SEEN) if SEEN in file.keys() else []  # noqa: SIM118
    return np.isin(seen_in(split), seen) & (split.digests != 0)


def claims(dataset: str, given: Mapping[str, str]) -> dict[str, str] | None:
    if (name := set_name(dataset)) in SOURCES and name not in SETS:
        return {"task": SOURCES[name].tasks[0]}
    return {} if given.get("task") in TASKS[1:] else None


def _phantom(params: BenchXParameters, cause: Unavailable | None = None) -> Dataset:
    if params.splits is not None:
        before = f"{stand_in_note(cause)} " if cause else ""
        raise MedbenchError(f"{before}The phantom takes no split lists. Unset splits, or name a dataset.")
    return replace(phantom(params.task, params.limit), notes=()).standing_in(cause)


def _recognised(located: Located, task: str) -> Located:
    """A folder is a public set if it has that set's layout, unless it holds cases.csv."""
    if located.own_path is None or not located.own_path.is_dir() or (located.own_path / CASES_TABLE).is_file():
        return located
    path = located.own_path.resolve()
    known = [each for each in SOURCES.values() if path.name in (each.name, *each.aliases) and each.holds(path)]
    # The two parts of the COVID-19 collection have one layout.
    known = known or [each for each in SOURCES.values() if each.name != "covid_cxr" and each.holds(path)]
    if len(known) > 1:
        raise MedbenchError(f"{path} holds several sets ({listing(each.name for each in known)}). Name one's folder.")
    if not known:
        return located
    known[0].check_suits(task)
    return Located(known[0].name, path, known[0])


def _own(located: Located, params: BenchXParameters, choices: Choices) -> Dataset:
    found, path = located.listing(choices, own.NEEDS[params.task]), located.own_path
    if path and path.is_file() and path.name.lower() != CASES_TABLE:
        found.name = path.resolve().stem
    found.name = own_name(found.name, (*SOURCES, "phantom"))
    own.fit_for(params.task, found, choices)
    dataset = _prepared(found, params, partial(split_listing, choices=choices))
    refuse_if_most(len(dataset.faults), len(found.cases), f"cases in {located.path}", dataset.faults)
    # Split lists may name cases that the table lacks.
    return replace(dataset, partial=found.complete > len(found.cases))


def _public(found: Listing, params: BenchXParameters) -> Dataset:
    dataset = _prepared(found, params, complete_splits)
    found.complete = max(found.complete, len(found.cases))
    notes = found.shortfall(sum(not case.fault for case in found.cases))
    dataset = replace(dataset, partial=bool(notes)).noting(*notes)
    if found.source in _BENCHX and not found.official:
        return dataset.noting("The splits are not BenchX's, so its published scores are not comparable.")
    return dataset


def _prepared(found: Listing, params: BenchXParameters, split: Callable[[Listing], None]) -> Dataset:
    if not found.cases:
        raise MedbenchError(f"{found.name} lists no usable case. {summary_of(found.faults) or 'Check its files.'}")
    found.cases.sort(key=lambda case: case.title)
    if repeated := [case.title for case, following in pairwise(found.cases) if case.title == following.title]:
        raise MedbenchError(
            f"{found.name} lists these cases twice: {listing(repeated)}. Give each one entry, in one split."
        )
    lists = find_lists(found.name, params.splits, found.notes)
    fractions = {} if lists is None else apply_lists(found, lists, required=params.splits is not None)
    split(found)
    return prepare(found, params.task, params.limit, fractions)

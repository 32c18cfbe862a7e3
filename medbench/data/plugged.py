"""The cases of a user's `DatasetSource`, checked and brought to the form that a table of theirs would have."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from medbench.data.cases import SPLITS
from medbench.data.choices import Choices
from medbench.data.columns import NO_COLUMN
from medbench.data.listing import Case, Listing
from medbench.data.sources import DatasetSource
from medbench.errors import MedbenchError, first_line, listing
from medbench.targets import target_of

GROUP = "medbench.datasets"


def plugged_listing(source: DatasetSource, folder: Path, choices: Choices, needs: str) -> Listing:
    """List the source's cases. Like a user's other data, they are then split by patient and checked for leaks."""
    try:
        listed = source.listing(folder, choices.task or "")
        cases = [_tidied(case, folder, choices) for case in listed.cases]
    except MedbenchError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise MedbenchError(f"The dataset {source.name} cannot be listed ({first_line(error)}).") from error
    if not cases:
        raise MedbenchError(f"The dataset {source.name} lists no case in {folder}.")
    if repeated := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise MedbenchError(f"{source.name} lists these cases twice: {listing(repeated)}. Give each an id of its own.")
    if strangers := {case.split for case in cases} - {None, *SPLITS}:
        raise MedbenchError(f"{source.name} names the split {listing(map(repr, strangers))}. Use train, val or test.")
    # A case without its patient could leak, and one without its label or split would get them by chance.
    for field in ("patient", "split", *(["label"] if needs == "label" else [])):
        if 0 < len(without := [case.id for case in cases if getattr(case, field) is None]) < len(cases):
            raise MedbenchError(f"{source.name} gives no {field} for {listing(without)}. Give every case one, or none.")
    return replace(
        listed,
        cases=sorted(cases, key=lambda case: case.id),
        source=None,
        multilabel=listed.multilabel or target_of(choices.task).multilabel,
        read=[f"{source.name}: {len(cases):,} cases, listed by a plug-in. Licence: {source.licence}."],
    )


def _tidied(case: Case, folder: Path, choices: Choices) -> Case:
    """Return a copy with text for its names, and with paths that start from the set's folder."""
    if not isinstance(case, Case):
        raise TypeError(f"it gives a {type(case).__name__}, and not a Case")
    labels = case.label if isinstance(case.label, list | tuple | set) else [case.label]
    if case.patient != case.patient or any(label != label for label in labels):
        raise ValueError(f"the patient or label of {case.id} is NaN")
    return replace(
        case,
        id=str(case.id),
        image=folder / case.image,
        mask=case.mask and folder / case.mask,
        channels=tuple(folder / path for path in case.channels),
        label=None if case.label is None else "|".join(sorted(map(str, labels))),
        patient=None if case.patient is None or choices.patient_column == NO_COLUMN else str(case.patient),
        place=case.place or f"case {case.id}",
    )

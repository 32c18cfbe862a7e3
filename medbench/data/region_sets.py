"""Loading a dataset of masks, boxes or ellipses: a public set, the phantom, or a user's files."""

from dataclasses import replace

from medbench.data.cases import Dataset
from medbench.data.choices import Choices
from medbench.data.finding import locate, own_name
from medbench.data.leaks import guarded
from medbench.data.listing import Listing
from medbench.data.public.regions import FINDINGS, SETS
from medbench.data.region_phantom import region_phantom
from medbench.data.regions import read_regions


def load_regions(choices: Choices) -> Dataset:
    located = locate(choices, SETS, next(name for name, source in SETS.items() if choices.task in source.tasks))
    if located.path is None:
        dataset = region_phantom(str(choices.task)).standing_in(located.stands_in)
    else:
        listed = located.listing(choices, "region")
        if located.source:
            choices = replace(choices, finding=choices.finding or FINDINGS.get(listed.name))
        else:
            listed.name = own_name(listed.name, (*SETS, "phantom"))
        dataset = marked_if_partial(read_regions(listed, choices), listed)
    return guarded(dataset, choices).limited(choices.limit)


def marked_if_partial(dataset: Dataset, listed: Listing) -> Dataset:
    notes = listed.shortfall(len(listed.cases))
    return replace(dataset, partial=bool(notes)).noting(*notes)

"""What each shared task predicts. Code that reads, trains or scores asks this, and never tests a task's name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """The form of a task's truth. With the defaults, each case has exactly one of any number of classes."""

    multilabel: bool = False  # a case has any number of the classes
    binary: bool = False  # there are two classes, of which the second is the positive one
    ordered: bool = False  # the classes are grades
    regions: Literal["", "mask", "boxes", "ellipses"] = ""
    dims: int = 2  # of the images in which regions are found
    weak: bool = False  # one finding's regions are learnt from image labels alone
    text: bool = False  # each case has a report
    ranked: bool = False  # the reports are ranked, and not written

    @property
    def classifies(self) -> bool:
        return not (self.regions or self.text)

    @property
    def shapes(self) -> bool:
        """Whether a case's truth is a table of boxes or ellipses."""
        return self.regions in ("boxes", "ellipses")

    @property
    def takes_boxes(self) -> bool:
        return self.weak or self.regions == "boxes"


TARGETS = {
    "binary": Target(binary=True),
    "multiclass": Target(),
    "ordinal": Target(ordered=True),
    "multilabel": Target(multilabel=True),
    "segmentation2d": Target(regions="mask"),
    "segmentation3d": Target(regions="mask", dims=3),
    "localization": Target(regions="mask", weak=True),
    "detection": Target(regions="boxes"),
    "ellipse": Target(regions="ellipses"),
    "report": Target(text=True),
    "retrieval": Target(text=True, ranked=True),
}


def target_of(task: str | None) -> Target:
    """Return what a shared task predicts. Any other task gets the defaults."""
    return TARGETS.get(task or "", Target())

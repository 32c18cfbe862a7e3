"""What is wrong in a dataset's files. A fault loses a case or a box, and the rest of the dataset is still used."""

from typing import Literal, NamedTuple


class Fault(NamedTuple):
    """Something wrong in a dataset's files. `lost` is what was skipped, unless a box was only clipped."""

    kind: str
    lost: Literal["case", "box", "clipped"]
    message: str


class Unusable(Exception):
    """A case that must be left out. It is counted under `kind`, and the message names its file."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(kind, "case", message)

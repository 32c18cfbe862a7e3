"""Extract the numbers from each model's raw sample files, and write them with their scores to parsed/."""

import argparse
from typing import Any

from medbench.medvision.scorer.parsing import parse_models
from medbench.medvision.scorer.request import PARSING, Request, parse_flags, run_command
from medbench.medvision.scorer.tasks import task_named


def main(**kwargs: Any) -> None:
    """Run the command, with its flags as keywords."""
    parse_models(Request.of(task_named(kwargs.pop("task_type", None)), **kwargs))


def parse_args() -> argparse.Namespace:
    return parse_flags(__doc__, PARSING)


if __name__ == "__main__":
    run_command(main, parse_args())

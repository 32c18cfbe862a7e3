"""Summarise parsed boxes by region, set anatomy against lesions, and report on all models."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from medbench.medvision.scorer import piecewise, summaries
from medbench.medvision.scorer.groups import Figures
from medbench.medvision.scorer.piecewise import PathLike
from medbench.medvision.scorer.records import ANSWER_KEY
from medbench.medvision.scorer.request import PARSED, SUMMARY, Request, parse_flags, run_command
from medbench.medvision.scorer.tasks import CORRECTED, DETECTION


def calculate_summary_metrics_per_anatomy_detection_task(
    grouped_data: Mapping[str, Mapping[str, Sequence[Any]]], *, rules: str = CORRECTED
) -> dict[str, Figures]:
    """Return each region's figures, from the content of a values file."""
    return piecewise.score_groups(DETECTION, grouped_data, rules)


def group_anatomy_vs_tumor_lesion(model_path: PathLike, limit: int | None = None) -> None:
    """Write the anatomy-against-lesion file, in the folder that holds the metrics file: a model's, or its parsed/."""
    summaries.regroup(Path(model_path), Request.of(DETECTION, limit=limit))


def process_jsonl_file_detection_task(
    jsonl_path: PathLike, limit: int | None = None, resps_key: str = ANSWER_KEY, *, rules: str = CORRECTED
) -> list[tuple[Any, ...]]:
    """Return each parsed sample's modality, label name, target, [numbers], task id and slice_dim."""
    found = piecewise.read_files(DETECTION, [jsonl_path], limit=limit, resps_key=resps_key, rules=rules)
    return piecewise.as_tuples(found)


def process_parsed_file_in_model_folder(
    model_dir: PathLike,
    limit: int | None = None,
    processes: int | None = None,
    parsed_dirname: str = PARSED,
    resps_key: str = ANSWER_KEY,
    *,
    rules: str = CORRECTED,
    label_tables: Sequence[PathLike] = (),
) -> None:
    """Write one model's values, metrics and anatomy-against-lesion files."""
    piecewise.summarize_one(DETECTION, **locals())


def print_summary_metrics(
    task_dir: PathLike,
    limit: int | None = None,
    skip_model_wo_parsed_files: bool = False,
    parsed_dirname: str = PARSED,
    models: Sequence[str] | None = None,
    *,
    rules: str = CORRECTED,
) -> None:
    """Print and save the report, and the same figures as JSON."""
    piecewise.report(DETECTION, **locals())


def main(**kwargs: Any) -> None:
    """Run the command, with its flags as keywords."""
    piecewise.summarize(DETECTION, **kwargs)


def parse_args() -> argparse.Namespace:
    return parse_flags(__doc__, (*SUMMARY, "label_tables"))


if __name__ == "__main__":
    run_command(main, parse_args())

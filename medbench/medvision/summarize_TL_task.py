"""Summarise parsed tumour and lesion sizes by group, and report on all models."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from medbench.medvision.scorer import piecewise
from medbench.medvision.scorer.gathering import Removed
from medbench.medvision.scorer.groups import Figures
from medbench.medvision.scorer.piecewise import PathLike
from medbench.medvision.scorer.records import ANSWER_KEY
from medbench.medvision.scorer.request import PARSED, REMOVAL, SUMMARY, parse_flags, run_command
from medbench.medvision.scorer.tasks import CORRECTED, TL


def cal_metrics_TL_task(results: Mapping[str, Any], *, rules: str = CORRECTED) -> dict[str, dict[str, Any]]:
    """Return one sample's scores, from its `filtered_resps`, `target` and perhaps `doc_meta`."""
    return piecewise.score_sample(TL, results, rules)


def process_label_group_TL(
    parent_class: str, data: Mapping[str, Sequence[Any]], *, rules: str = CORRECTED
) -> tuple[str, Figures | None]:
    """Return the group with the figures of its `targets` and `responses`, or None if it is unnamed or empty."""
    return parent_class, piecewise.score_groups(TL, {parent_class: data}, rules).get(parent_class)


def calculate_summary_metrics_per_anatomy_TL_task(
    grouped_data: Mapping[str, Mapping[str, Sequence[Any]]], processes: int | None = None, *, rules: str = CORRECTED
) -> dict[str, Figures]:
    """Return each group's figures, from the content of a values file. `processes` is not needed."""
    return piecewise.score_groups(TL, grouped_data, rules)


def process_jsonl_file_TL_task(
    jsonl_path: PathLike,
    limit: int | None = None,
    removed_set: Removed | None = None,
    resps_key: str = ANSWER_KEY,
    *,
    rules: str = CORRECTED,
) -> list[tuple[Any, ...]]:
    """Return each parsed sample's modality, label name, target, [numbers], task id, slice_dim and meta.

    `removed_set` holds (the image's path within its dataset, slice_dim, slice_idx, task id) of samples to leave out.
    """
    found = piecewise.read_files(TL, [jsonl_path], removed_set, limit=limit, resps_key=resps_key, rules=rules)
    return piecewise.as_tuples(found)


def process_parsed_file_in_model_folder(
    model_dir: PathLike,
    limit: int | None = None,
    processes: int | None = None,
    removed_samples_dir: PathLike | None = None,
    removed_samples_filename: str | None = None,
    parsed_dirname: str = PARSED,
    resps_key: str = ANSWER_KEY,
    *,
    rules: str = CORRECTED,
    label_tables: Sequence[PathLike] = (),
) -> None:
    """Write one model's values and metrics files."""
    piecewise.summarize_one(TL, **locals())


def print_model_summaries(
    task_dir: PathLike,
    limit: int | None = None,
    skip_model_wo_parsed_files: bool = False,
    removed_samples_dir: PathLike | None = None,
    parsed_dirname: str = PARSED,
    models: Sequence[str] | None = None,
    *,
    rules: str = CORRECTED,
) -> None:
    """Print and save the report, from the models' metrics files."""
    piecewise.report(TL, **locals())


def main(**kwargs: Any) -> None:
    """Run the command, with its flags as keywords."""
    piecewise.summarize(TL, **kwargs)


def parse_args() -> argparse.Namespace:
    return parse_flags(__doc__, (*SUMMARY, "label_tables", *REMOVAL))


if __name__ == "__main__":
    run_command(main, parse_args())

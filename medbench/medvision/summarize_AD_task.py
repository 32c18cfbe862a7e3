"""Summarise parsed angles and distances by label, and report on all models."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from medbench.medvision.scorer import piecewise
from medbench.medvision.scorer.groups import Figures
from medbench.medvision.scorer.piecewise import PathLike
from medbench.medvision.scorer.records import ANSWER_KEY
from medbench.medvision.scorer.request import PARSED, SUMMARY, Request, parse_flags, run_command
from medbench.medvision.scorer.summaries import landmark_values
from medbench.medvision.scorer.tasks import AD, CORRECTED, sample_files


def cal_metrics_AD_task(results: Mapping[str, Any], *, rules: str = CORRECTED) -> dict[str, dict[str, Any]]:
    """Return one sample's scores, from its `filtered_resps`, `target` and perhaps `doc_meta`."""
    return piecewise.score_sample(AD, results, rules)


def process_label_group(
    label: str, data: Mapping[str, Sequence[Any]], *, rules: str = CORRECTED
) -> tuple[str, Figures | None]:
    """Return the label with the figures of its `targets` and `responses`, or with None if no target reaches 0.1."""
    return label, piecewise.score_group(AD, data, rules)


def calculate_summary_metrics_per_anatomy_AD_task(
    all_data: Iterable[Mapping[str, Any]], processes: int | None = None, *, rules: str = CORRECTED
) -> dict[str, Figures]:
    """Return each label's figures, from what `process_jsonl_file` returns. `processes` is not needed."""
    grouped: dict[str, dict[str, list[Any]]] = {}
    for sample in all_data:
        group = grouped.setdefault(sample["label"], {"targets": [], "responses": [], "doc_metas": []})
        group["targets"].append(sample["targets"])
        group["responses"].append(next(iter(sample["responses"]), None))
        group["doc_metas"].append(sample.get("doc_meta"))
    return piecewise.score_groups(AD, grouped, rules)


def find_and_group_jsonl_files(model_path: PathLike, *, rules: str = CORRECTED) -> dict[str, list[str]]:
    """Return the folder's files that the rules read: FeTA24's together, and the others each by itself.

    The corrected rules read every dataset, and put a rerun with the task's first file, whose answers it replaces.
    """
    alone, together = AD.official_sets
    grouped: dict[str, list[str]] = {}
    firsts: dict[str, str] = {}
    corrected = Request(AD, rules=rules).rules == CORRECTED
    for file in sample_files(Path(model_path)):
        name = firsts.setdefault(file.task_name, file.path.name) if corrected else file.path.name
        if corrected or alone in name or together in name:
            grouped.setdefault(f"{together}_combined" if together in name else name, []).append(str(file.path))
    return grouped


def process_jsonl_file(
    jsonl_path: PathLike, limit: int | None, resps_key: str = ANSWER_KEY, *, rules: str = CORRECTED
) -> list[dict[str, Any]]:
    """Return each parsed sample's `label`, `targets`, `responses` and `doc_meta`."""
    return process_combined_jsonl_files([jsonl_path], limit, resps_key, rules=rules)


def process_combined_jsonl_files(
    jsonl_paths: Iterable[PathLike], limit: int | None, resps_key: str = ANSWER_KEY, *, rules: str = CORRECTED
) -> list[dict[str, Any]]:
    """Return the same for several files, with `limit` applying to each."""
    return landmark_values(piecewise.read_files(AD, jsonl_paths, limit=limit, resps_key=resps_key, rules=rules))


def process_parsed_file_in_model_folder(
    model_dir: PathLike,
    limit: int | None = None,
    processes: int | None = None,
    parsed_dirname: str = PARSED,
    resps_key: str = ANSWER_KEY,
    *,
    rules: str = CORRECTED,
) -> None:
    """Write one model's values and metrics files."""
    piecewise.summarize_one(AD, **locals())


def print_model_summaries(
    task_dir: PathLike,
    limit: int | None = None,
    skip_model_wo_parsed_files: bool = False,
    parsed_dirname: str = PARSED,
    models: Sequence[str] | None = None,
    *,
    rules: str = CORRECTED,
) -> None:
    """Print and save the report, from the models' metrics files."""
    piecewise.report(AD, **locals())


def main(**kwargs: Any) -> None:
    """Run the command, with its flags as keywords."""
    piecewise.summarize(AD, **kwargs)


def parse_args() -> argparse.Namespace:
    return parse_flags(__doc__, SUMMARY)


if __name__ == "__main__":
    run_command(main, parse_args())

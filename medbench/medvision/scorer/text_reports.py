"""The report on all of a task's models, in the official layouts."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from medbench import files
from medbench.medvision.scorer import groups, outputs, summaries
from medbench.medvision.scorer.groups import Figures, pooled
from medbench.medvision.scorer.remarks import warn
from medbench.medvision.scorer.request import Request
from medbench.medvision.scorer.tasks import AD, CORRECTED, DROPPED, OFFICIAL, TL, BadInput

Models = Mapping[str, Mapping[str, Figures]]

_SHARES = ("MRE<0.1", "MRE<0.2", "MRE<0.3")
_KEYS = {"MAE": "avgMAE", "MRE": "avgMRE", "nMAE": "avgNMAE", "SR": "SuccessRate"} | {name: name for name in _SHARES}
_BOX_FIGURES = {name: name for name in ("Recall", "Precision", "F1", "IoU", "SuccessRate", "IoU>0.5", "F1>0.5")} | {
    "AccIoU_50": "Acc@IoU>=0.50",
    "AccIoU_75": "Acc@IoU>=0.75",
    "AccIoU_mean": groups.MEAN_ACCURACY,
}


class _Layout(NamedTuple):
    """The layout of a report on lengths. `unions` are larger groups, each with the words in its members' names."""

    means: tuple[str, ...]
    rule: int
    gap: str = ""
    no_nmae: str = "nan"
    unions: Mapping[str, str] = {}


_UNIONS = {
    "FeTA-Distance": "FeTA24_distance",
    "Ceph-Angle": "Ceph-Biometrics-400_angle",
    "Ceph-Distance": "Ceph-Biometrics-400_distance",
    "Distance": "_distance_",
    "Angle": "_angle_",
}
_LAYOUTS = {
    AD: _Layout(("MAE", "MRE", "nMAE", "SR"), 139, unions=_UNIONS),
    TL: _Layout(("MAE", "MRE", "SR", "nMAE"), 146, gap=" ", no_nmae="N/A"),
}


def report_models(request: Request) -> None:
    """Print the report and save it, from the figures that the models' folders hold."""
    assert request.task_dir is not None
    if request.task.boxes:
        name, stem, write = summaries.classes_name(request), "detection", _boxes
    else:
        name, stem, write = summaries.metrics_name(request), request.task.stem, _lengths
    models = {}
    for folder in request.model_folders():
        path = folder / request.parsed_dirname / name
        rules = outputs.rules_of(path.with_name(summaries.metrics_name(request)))
        baseline = summaries.is_baseline(folder, request)
        if path.is_file() and rules != request.rules and not baseline:
            warn(
                f"{path} is under the {rules} rules, so the report leaves out {folder.name}. Summarise it again, or "
                f"give --rules {rules}."
            )
        elif path.is_file():
            models[folder.name] = outputs.load(path)
        elif not request.skip_model_wo_parsed_files and not baseline:
            warn(f"{path} does not exist, so the report leaves out {folder.name}.")
    if not models:
        raise BadInput(
            f"No model in {request.task_dir} has a summary under the {request.rules} rules. Parse its files."
        )
    heading = "" if request.rules == OFFICIAL else f"Rules: {request.rules}\n"
    text = heading + "\n".join(write(models, request))
    path = request.task_dir / request.named(f"summary_{stem}_task", "txt")
    files.write_bytes(path, text.encode(errors="replace"))
    print(f"{text}\nSummary saved to {path}")


def _lengths(models: Models, request: Request) -> Iterator[str]:
    layout, faulty = _LAYOUTS[request.task], request.rules != CORRECTED
    headings = (*layout.means, *_SHARES)
    yield "\n\n========== MODEL SUMMARIES ==========\n"
    for model, labels in models.items():
        if faulty and request.task.unanswered == DROPPED:
            labels = {key: group for key, group in labels.items() if not math.isnan(group["avgMRE"])}
        if not labels:
            yield f"\nModel: {model} (No valid MAE samples)"
            continue
        total = pooled(labels.values(), _KEYS.values(), errors_as_zero=faulty)
        shown = {heading: f"{total[key]:.4f}" for heading, key in _KEYS.items()}
        shown["nMAE"] = shown["nMAE"].replace("nan", layout.no_nmae)
        means = ", ".join(f"{heading}: {shown[heading]}" for heading in layout.means)
        yield f"\nModel: {model}\nWeighted Average {means} (Total Samples: {total['num_samples']})"
        yield " | ".join(f"Weighted {heading}: {shown[heading]}" for heading in _SHARES)
        if layout.unions:
            unions = {
                name: pooled([group for key, group in labels.items() if word in key], _KEYS.values())
                for name, word in layout.unions.items()
            }
            yield "\nGroup averages:"
            yield from _table("Group", 15, 99, headings, unions)
        yield "\nLabel-specific metrics:"
        ranked = dict(sorted(labels.items(), key=lambda item: -item[1]["num_samples"]))
        yield from _table("Label", 50, layout.rule, headings, ranked, layout.gap)
        yield "\n" + "=" * 100 + "\n"


def _table(
    title: str, width: int, rule: int, headings: tuple[str, ...], rows: Mapping[str, Figures], gap: str = ""
) -> Iterator[str]:
    yield " | ".join([title.ljust(width) + gap, *(heading.ljust(8) for heading in (*headings, "Samples"))])
    yield "-" * rule
    for key, figures in rows.items():
        cells = [f"{figures.get(_KEYS[heading], math.nan):<8.4f}" for heading in headings]
        yield " | ".join([key.ljust(width) + gap, *cells, f"{figures['num_samples']:<8}"])


def _boxes(models: Models, request: Request) -> Iterator[str]:
    table = {
        model: {kind: _box_row(classes[kind]["mean_metrics"]) for kind in (groups.ANATOMY, groups.LESION)}
        for model, classes in models.items()
    }
    path = Path(request.task_dir or "", request.named("summary_metrics_all_models_detect_Task", "json"))
    outputs.save(path, table)
    outputs.mark_rules(path, request.rules)
    yield "\n".join(["", "=" * 80, "SUMMARY METRICS: Recall, Precision, and F1", "=" * 80])
    for model, rows in table.items():
        yield f"\nModel: {model}\n" + "-" * len(f"Model: {model}")
        for kind, row in rows.items():
            figures = ", ".join(f"{name}={row[key]:.3f}" for key, name in _BOX_FIGURES.items())
            yield f"  {kind.upper():8} ({row['num_regions']:2} regions, {row['total_samples']:4} samples): {figures}"
    yield "\n".join(["", "=" * 80, f"Summary metrics saved to: {path}", "=" * 80])


def _box_row(means: Figures) -> Figures:
    counts = {name: means.get(name, 0) for name in ("total_samples", "num_regions")}
    return {key: means.get(name, math.nan) for key, name in _BOX_FIGURES.items()} | counts

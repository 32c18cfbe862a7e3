"""Give parsed results their intervals, compare the models in pairs, and show why answers failed."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medbench import files
from medbench.core.problem import Options
from medbench.display.formats import render
from medbench.display.noted import NotedFrame
from medbench.errors import MedbenchError
from medbench.medvision.problems import problem_of, sample_ids
from medbench.medvision.scorer import failures, outputs, summaries
from medbench.medvision.scorer.gathering import Gathered, gather
from medbench.medvision.scorer.request import REMOVAL, SUMMARY, Request, parse_flags, run_command
from medbench.medvision.scorer.tasks import task_named
from medbench.metrics.scorer import ALL
from medbench.metrics.scores import RESAMPLES
from medbench.reporting.publishing.ownership import in_the_way, refuse
from medbench.scoring.api import compare, score

_HEADINGS = {
    "scores": "Scores, with 95% intervals that resample image volumes",
    "comparison": "Paired differences",
    "failures": "Why answers failed",
}


def main(**kwargs: Any) -> None:
    """Run the command, with its flags as keywords."""
    task, folder = task_named(kwargs.pop("task_type", None)), kwargs.pop("output_dir", None)
    resamples = kwargs.pop("resamples", RESAMPLES)
    request = Request.of(task, **kwargs, examples=failures.EXAMPLES)
    tables = _leaderboard(request, resamples)
    if folder:
        _save(Path(folder), {f"{name}.csv": render(table, "csv") for name, table in tables.items()}, request.rules)
    for name in (name for name in _HEADINGS if name in tables):
        shown = table = tables[name]
        if name == "scores":
            shown = table[table["group"].isin([ALL, "anatomy", "T/L", "Angle", "Distance"])].drop(columns="split")
            shown.attrs = table.attrs
        text = render(shown, "markdown") if len(shown) else " ".join(table.attrs.get("notes", ["None did."]))
        print(f"## {_HEADINGS[name]}\n\n{text}\n")


def _leaderboard(request: Request, resamples: int) -> dict[str, pd.DataFrame]:
    """Return the tables `scores` and `failures`, and with several models `comparison`."""
    options = Options.parse({"resamples": resamples})
    models = {
        folder.absolute().name: gather(sources, request)
        for folder in request.model_folders()
        if (sources := summaries.parsed_files(folder, request))
    }
    if not models:
        raise MedbenchError(f"No model in {request.task_dir or request.model_dir} has parsed files.")
    scores = {
        name: score(None, problem_of(found, found.columns, request, options, name), resamples=resamples)
        for name, found in models.items()
    }
    notes = [f"{name}: {note}" for name, table in scores.items() for note in table.attrs.pop("notes")]
    reasons = [
        (name, *row)
        for name, found in models.items()
        for row in failures.breakdown(found.columns.remarks, found.columns.scores["success"], found.examples)
    ]
    tables = {
        "scores": NotedFrame.of(pd.concat(scores, names=["model"]).reset_index(0).reset_index(drop=True), notes),
        "failures": pd.DataFrame(reasons, columns=["model", *failures.COLUMNS]),
    }
    return tables | ({"comparison": _paired(models, request, options)} if len(models) > 1 else {})


def _paired(models: dict[str, Gathered], request: Request, options: Options) -> pd.DataFrame:
    """Compare each two models, on the questions that all of them were asked."""
    asked = {
        name: list(zip(sample_ids(found.columns), map(str, found.columns.targets), strict=True))
        for name, found in models.items()
    }
    shared = set.intersection(*map(set, asked.values()))
    if not shared:
        return NotedFrame.of(pd.DataFrame(), ["No question was put to every model. Choose some with --models."])
    problems = {
        name: problem_of(
            found, found.columns.where(np.array([each in shared for each in asked[name]])), request, options, name
        )
        for name, found in models.items()
    }
    table = compare(None, problems, resamples=options.resamples, all_pairs=True)
    note = f"On the {len(shared)} questions that every model was asked. A value is the model's less the other's."
    return NotedFrame.of(table[table["group"] == ALL].drop(columns=["split", "group", "p_delong"]), [note])


def _save(folder: Path, texts: dict[str, str], rules: str) -> None:
    """An existing file is replaced only if it is an earlier version of the same table."""

    def is_ours(name: str) -> bool:
        header = texts[name].splitlines()[0].encode()
        return (folder / name).is_file() and (folder / name).read_bytes().splitlines()[:1] == [header]

    refuse(folder, in_the_way(folder, texts, is_ours))
    for name, text in texts.items():
        files.write_text(folder / name, text)
        outputs.mark_rules(folder / name, rules)


def parse_args() -> argparse.Namespace:
    return parse_flags(__doc__, ("task_type", *SUMMARY, "label_tables", *REMOVAL, "resamples", "output_dir"))


if __name__ == "__main__":
    run_command(main, parse_args())

"""The `medbench` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import medbench
from medbench.errors import MedbenchError, unknown
from medbench.io.pipes import closed_pipe_exits

if TYPE_CHECKING:
    from medbench.core.run import Run
    from medbench.porting.parity.api import Parity

USER_ERROR, INTERRUPTED = 2, 130
Result = tuple[str, int]  # what to print, and the exit status


def _commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


_FORMATS = ("table", "json", "csv", "markdown", "latex")
_LIST = {"type": _commas, "action": "extend", "metavar": "A,B"}
_SCORING_OPTIONS: dict[str, dict[str, Any]] = {
    "truth": {"metavar": "PATH", "help": "unless the predictions hold or name it"},
    "task": {
        "help": "binary, multiclass, ordinal, multilabel, segmentation, localization, detection, ellipse, retrieval, "
        "report, AD, TL or Detection; default: what the files imply"
    },
    "metrics": {**_LIST, "help": "default: all that suit the task"},
    "by": {**_LIST, "help": "columns whose subgroups get rows of their own"},
    "cases": {"metavar": "PATH", "help": "a table of id, with patient and subgroup columns"},
    "classes": {**_LIST, "help": "class names, in the order of their numbers; grades from the lowest up"},
    "positive": {"metavar": "CLASS", "help": "a binary task's positive class"},
    "threshold": {"help": "default: 0.5"},
    "ignore": {"metavar": "VALUE", "help": "the true masks' value for pixels that are not scored"},
    "spacing": {**_LIST, "help": "mm per pixel along each axis; default: the NIfTI header's"},
    "tolerance_mm": {"metavar": "MM", "help": "for surface_dice; default: 1"},
    "id_column": {"metavar": "NAME", "help": "the column to join on; none pairs rows by position"},
    "label_column": {"metavar": "NAME", "help": "the column with the truth"},
    "score_columns": {**_LIST, "help": "the columns with the scores, the predicted labels or the reports"},
    "patient_column": {"metavar": "NAME", "help": "the column with the patients; none resamples cases"},
    "blank": {"help": "what a blank label means: negative, or skip the case"},
    "uncertain": {"help": "what a flag of -1 means: negative, positive, or skip the case"},
    "recode": {**_LIST, "metavar": "PRED=TRUE,…", "help": "the truth's class for each of the predictions' classes"},
    "box_format": {"help": "of the predicted boxes: xyxy, xywh or cxcywh"},
    "box_units": {"help": "of the predicted boxes: pixels, or fractions of the image"},
    "nifti_axes": {"help": "of a NIfTI slice that is paired with a picture: xy (columns first) or yx"},
    "class_axis": {"help": "of masks with a channel for each class: first or last; none for volumes"},
    "rules": {"help": "for MedVision's sample files: corrected (the default), official or legacy"},
    "label_tables": {**_LIST, "help": "for those files: JSON that names further datasets' labels"},
    "split": {"help": "a run's split to score, or else the rows' name; default: test"},
    "resamples": {"metavar": "N", "help": "default: 1000; 0 gives no intervals"},
    "seed": {"metavar": "N", "help": "of the resamples; default: 0"},
}
_READING_OPTIONS = (
    "id_column",
    "score_columns",
    "recode",
    "threshold",
    "box_format",
    "box_units",
    "nifti_axes",
    "class_axis",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MedbenchError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    with closed_pipe_exits():
        return _answer(arguments)


def _answer(arguments: Sequence[str] | None) -> int:
    try:
        options = _parser().parse_args(arguments)
        # Only the result goes to stdout, whatever a user's model prints.
        with redirect_stdout(sys.stderr):
            text, status = options.command(options)
    except MedbenchError as error:
        print(f"medbench: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        print("medbench: interrupted. Run the same command to continue.", file=sys.stderr)
        return INTERRUPTED
    print(text.rstrip("\n"))
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="medbench", description="Reproducible medical-AI benchmarks on PyTorch and MindSpore.")
    parser.add_argument("--version", action="version", version=f"medbench {medbench.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(group: Any, name: str, command: Any, text: str, *, parameters: bool = False) -> argparse.ArgumentParser:
        sub = group.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(command=command)
        if parameters:
            pair = ("NAME", "VALUE")
            sub.add_argument("-p", nargs=2, action="append", default=[], metavar=pair, help="see docs/runs.md")
        return sub

    run = add(commands, "run", _run, "run a benchmark's four stages without Jupyter", parameters=True)
    run.add_argument("benchmark")
    run.add_argument("--json", action="store_true", help="print one JSON object")
    score = add(commands, "score", _score, "score predictions, with intervals")
    score.add_argument("predictions", help="a table, an array, a folder of masks, COCO or VOC boxes, or a run's folder")
    compare = add(commands, "compare", _compare, "test each model's paired difference from the first")
    compare.add_argument("models", nargs="+", help="predictions or runs; give seeds as 'pattern*' or a,b,c")
    compare.add_argument("--all-pairs", action="store_true", help="compare every two models")
    for sub in (score, compare):
        for name, details in _SCORING_OPTIONS.items():
            sub.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **details)
        sub.add_argument("--format", choices=_FORMATS, default="table")
        sub.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")

    grid = add(commands, "grid", _grid, "run every cell of a YAML grid, then summarise")
    grid.add_argument("file", type=Path, nargs="?", default="default", help="or one of ours by name; default: default")
    grid.add_argument("--dry-run", action="store_true", help="list what is cached, what would run and what is missing")
    grid.add_argument("--output", type=Path, metavar="DIR", help="default: reports/<the file's name>")
    grid.add_argument("--cores", type=int, help="default: all")
    grid.add_argument("--profile", type=Path, metavar="DIR", help="a Snakemake profile, or ours by name: slurm")
    report = add(commands, "report", _report, "rebuild a grid's tables, or tabulate the runs in a store")
    report.add_argument("dir", type=Path)

    runs = add(commands, "runs", _runs, "list the runs in the store, or remove some")
    runs.add_argument("--remove", nargs="+", metavar="RUN", help="delete these runs, by id, name or folder")
    runs.add_argument("--all", action="store_true", help="with --remove, let a name stand for every run that has it")
    runs.add_argument("--json", action="store_true", help="print a JSON list, with each run's folder")
    submit = add(commands, "submit", _submit, "store predictions from elsewhere as a run", parameters=True)
    submit.add_argument("benchmark")
    submit.add_argument("--name", required=True, help="what tables and plots call it")
    for split in ("val", "test"):
        submit.add_argument(f"--{split}", metavar="PATH", help=f"the predictions for the {split} split")
    submit.add_argument("--split", nargs=2, action="append", default=[], metavar=("NAME", "PATH"), help="for another")
    submit.add_argument("--by-id", action="store_true", help="join on the ids, although they are in another order")
    for name in _READING_OPTIONS:
        submit.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **_SCORING_OPTIONS[name])
    predict = add(commands, "predict", _predict, "apply a run's model to new files", parameters=True)
    predict.add_argument("run", help="its id, name or folder")
    predict.add_argument("files", nargs="+", type=Path, help="images or records, or folders of them")
    predict.add_argument("--output", type=Path, metavar="PATH", help="a CSV file, or a folder for masks")

    parity = add(
        commands, "parity", _parity, "compare a network on both frameworks, and name the first layer that differs"
    )
    parity.add_argument("model", help="a built-in network, or your own as file.py:factory")
    parity.add_argument("port", nargs="?", help="your network on the other framework, as file.py:factory")
    parity.add_argument("--shape", type=int, nargs="+", metavar="N", help="of one input: channels, then the sides")
    parity.add_argument("--classes", type=int, default=3, metavar="N", help="the outputs to ask for; default: 3")
    parity.add_argument("--json", action="store_true", help="print one JSON object")

    data = commands.add_parser("data", help="list, fetch or audit datasets")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    add(actions, "list", _list, "list the datasets and say which are on disk")
    add(actions, "fetch", _fetch, "download a dataset and check it", parameters=True).add_argument("dataset")
    add(actions, "files", _files, "list a download's files: each one's path and address").add_argument("dataset")
    add(actions, "audit", _audit, "look for imbalance, duplicates and leaks", parameters=True).add_argument("dataset")
    add(commands, "doctor", _doctor, "show the frameworks, devices, data and tools found, and what to fix")
    return parser


def _run(options: argparse.Namespace) -> Result:
    from medbench.display.formats import as_json, records, render

    run = _configured(options, benchmark=options.benchmark)
    print(repr(run))
    summary = medbench.stages.summarize(run)
    timed = run.timed
    timing = medbench.stages.efficiency(run) if timed else None
    port = medbench.check_port(run) if run.params.parity else None
    if not options.json:
        parts = [
            summary.markdown(),
            *([] if timing is None else [render(timing, "markdown") + "\n"]),
            *([port.markdown()] if port else []),
        ]
        return "\n".join([*parts, f"Files: {run.folder}"]), 0
    text = as_json(
        summary.scores,
        params={"benchmark": run.benchmark.name, **run.params.model_dump()},
        data="synthetic" if run.plan.synthetic else "real",
        reduced=run.plan.reduced,
        partial=run.dataset.partial,
        leak=run.dataset.leak,
        read=summary.read,
        recipe=run.plan.recipe,
        notes=summary.notes,
        skipped=run.dataset.skipped,
        baseline=records(summary.baseline),
        efficiency=[] if timing is None else records(timing),
        parity=_parity_json(port.parity) if port and port.parity else None,
        frameworks=records(port.pairs) if port else [],
        run_dir=str(run.folder),
    )
    return text, 0


def _score(options: argparse.Namespace) -> Result:
    return _scored(medbench.score, options.predictions, options)


def _compare(options: argparse.Namespace) -> Result:
    from medbench.scoring.sides import models_from

    return _scored(medbench.compare, models_from(options.models), options, all_pairs=options.all_pairs)


def _scored(function: Any, predictions: Any, options: argparse.Namespace, **more: Any) -> Result:
    from medbench.display.formats import render

    given = {name: value for name, value in vars(options).items() if name in _SCORING_OPTIONS}
    table = function(given.pop("truth", None), predictions, **given, **more)
    if options.format == "csv":
        print(*table.attrs["read"], *table.attrs["notes"], sep="\n")
    return render(table, options.format), 0


def _grid(options: argparse.Namespace) -> Result:
    from medbench.grid.preview import preview
    from medbench.grid.profiles import read_profile
    from medbench.grid.runner import default_folder, run_grid
    from medbench.grid.shipped import find_grid

    if options.cores is not None and options.cores < 1:
        raise MedbenchError(f"--cores is {options.cores}. Give 1 or more.")
    grid, profile = find_grid(options.file), read_profile(options.profile)
    folder = options.output or default_folder(grid)
    text, failures = (
        preview(grid, folder, profile) if options.dry_run else run_grid(grid, folder, profile, options.cores)
    )
    return text, int(failures > 0)


def _report(options: argparse.Namespace) -> Result:
    from medbench.core.store import read_plan
    from medbench.reporting.report import report

    result = report(options.dir)
    if read_plan(options.dir):
        result.save(options.dir)
    return result.markdown(), 0


def _runs(options: argparse.Namespace) -> Result:
    from medbench import run_commands

    return run_commands.list_runs(options), 0


def _submit(options: argparse.Namespace) -> Result:
    from medbench import run_commands

    reading = {name: value for name, value in vars(options).items() if name in _READING_OPTIONS}
    return run_commands.submit(_configured(options, benchmark=options.benchmark), options, reading), 0


def _predict(options: argparse.Namespace) -> Result:
    from medbench import run_commands

    return run_commands.predict(options), 0


def _parity(options: argparse.Namespace) -> Result:
    result = medbench.parity(options.model, options.port, options.shape, classes=options.classes)
    return json.dumps(_parity_json(result), allow_nan=False) if options.json else repr(result), int(not result.passed)


def _parity_json(result: "Parity") -> dict[str, Any]:
    checks = [dict(zip(result.table.columns, row, strict=True)) for row in result.rows]
    return {"checks": checks, **{name: getattr(result, name) for name in ("passed", "first_layer", "verdict", "notes")}}


def _list(options: argparse.Namespace) -> Result:
    import pandas as pd

    from medbench.core.registry import all_benchmarks

    def shown(sources: Iterable[Any]) -> str:
        table = pd.DataFrame([source.describe() for source in sources])
        if "layout" not in table:
            return table.to_string(index=False)
        # Too wide for columns.
        return "\n".join(
            f"  {name}" + "".join(f"\n      {key}: {text}" for key, text in row.items())
            for name, row in table.set_index("dataset").iterrows()
        )

    return "\n\n".join(f"{each.name}\n{shown(each.sources)}" for each in all_benchmarks() if each.sources), 0


def _fetch(options: argparse.Namespace) -> Result:
    dataset = _dataset_run(options).dataset
    return "\n".join([repr(dataset), *dataset.read, *dataset.remarks]), 0


def _files(options: argparse.Namespace) -> Result:
    from medbench.data.public.downloads import DOWNLOADS, SUBSET_OF
    from medbench.data.public.medmnist import BY_STEM

    name = options.dataset.lower()
    if download := DOWNLOADS.get(name) or DOWNLOADS.get(SUBSET_OF.get(name, "")):
        remotes = download.all_remotes()
    elif name in BY_STEM:
        remotes = [BY_STEM[name].remote]
    else:
        raise unknown("download", name, [*DOWNLOADS, *BY_STEM])
    return "\n".join(f"{each.name} {each.url}" for each in remotes), 0


def _audit(options: argparse.Namespace) -> Result:
    found = medbench.stages.audit(_dataset_run(options).dataset)
    faults = [(fault.kind, fault.message) for fault in found.dataset.faults]
    findings = "\n".join(f"{check}: {cases}" for check, cases in [*found.rows, *faults])
    heading = "\n".join([repr(found.dataset), *found.dataset.read, *found.dataset.notes, *found.dataset.objections])
    return "\n\n".join([heading, found.dataset.balance().to_string(), repr(found), findings]), 0


def _doctor(options: argparse.Namespace) -> Result:
    from medbench.doctor import diagnose

    sections = (
        "\n".join([heading, *(f"  {subject:18} {finding}" for subject, finding in findings)])
        for heading, findings in diagnose().items()
    )
    return "\n\n".join(sections), 0


def _dataset_run(options: argparse.Namespace) -> "Run":
    """Unless -p names the benchmark, it is the one that lists the dataset or takes the task."""
    from medbench.core.registry import all_benchmarks, get_benchmark

    given = dict(options.p)
    for benchmark in [get_benchmark(given["benchmark"])] if "benchmark" in given else all_benchmarks():
        if benchmark.claims and (implied := benchmark.claims(options.dataset, given)) is not None:
            implied = {"benchmark": benchmark.name, **implied}
            options.p = [*options.p, *((name, value) for name, value in implied.items() if name not in given)]
            break
    return _configured(options, dataset=options.dataset)


def _configured(options: argparse.Namespace, **given: str) -> "Run":
    for name, value in options.p:
        if given.setdefault(name, value) != value:
            raise MedbenchError(f"{name} is given as both {given[name]!r} and {value!r}. Give it once.")
    return medbench.Run(**given)

"""The `medbench` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import medbench
from medbench.errors import MedbenchError

if TYPE_CHECKING:
    import pandas as pd

    from medbench.runs.run import Run

USER_ERROR, INTERRUPTED = 2, 130
Result = tuple[str, int]  # what to print, and the exit status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MedbenchError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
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
            sub.add_argument("-p", nargs=2, action="append", default=[], metavar=pair, help="see docs/parameters.md")
        return sub

    run = add(commands, "run", _run, "run a benchmark's four stages without Jupyter", parameters=True)
    run.add_argument("benchmark")
    score = add(commands, "score", _score, "score a prediction file in MedMNIST's standard form")
    score.add_argument("predictions", type=Path)
    for sub in (run, score):
        sub.add_argument("--json", action="store_true", help="print one JSON object")

    grid = add(commands, "grid", _grid, "run every cell of a YAML grid, then summarise")
    grid.add_argument("file", type=Path)
    grid.add_argument("--output", type=Path, metavar="DIR", help="default: reports/<the file's name>")
    grid.add_argument("--cores", type=int, help="default: all")
    grid.add_argument("--profile", type=Path, metavar="DIR", help="a Snakemake profile")
    report = add(commands, "report", _report, "rebuild a grid's tables, or tabulate the runs in a store")
    report.add_argument("dir", type=Path)

    parity = add(commands, "parity", _parity, "check that a built-in network agrees between the frameworks")
    parity.add_argument("model")
    parity.add_argument("--shape", type=int, nargs="+", metavar="N", help="one input: channels, then 2 or 3 sides")

    data = commands.add_parser("data", help="list, fetch or audit datasets")
    actions = data.add_subparsers(required=True, metavar="ACTION")
    add(actions, "list", _list, "list the datasets and say which are on disk")
    add(actions, "fetch", _fetch, "download a dataset and check it", parameters=True).add_argument("dataset")
    add(actions, "audit", _audit, "look for imbalance, duplicates and leaks", parameters=True).add_argument("dataset")
    add(commands, "doctor", _doctor, "show the frameworks, devices and folders that medbench finds")
    return parser


def _run(options: argparse.Namespace) -> Result:
    run = _configured(options, benchmark=options.benchmark)
    print(repr(run))
    summary = medbench.stages.summarize(run)
    if not options.json:
        return f"{summary.markdown()}\nFiles: {run.folder}", 0
    return _json(
        summary.scores,
        params={"benchmark": run.benchmark.name, **run.params.model_dump()},
        data="synthetic" if run.plan.synthetic else "real",
        reduced=run.plan.reduced,
        recipe=run.plan.recipe,
        notes=summary.notes,
        run_dir=str(run.folder),
    )


def _score(options: argparse.Namespace) -> Result:
    from medbench.benchmarks.medmnist.scoring import read_standard_file, score_splits

    scores = score_splits(read_standard_file(options.predictions))
    return _json(scores) if options.json else (scores.to_string(index=False, float_format="{:.3f}".format), 0)


def _grid(options: argparse.Namespace) -> Result:
    from medbench.runs.grid import run_grid

    if options.cores is not None and options.cores < 1:
        raise MedbenchError(f"--cores is {options.cores}. Give 1 or more.")
    folder = options.output or Path("reports") / options.file.stem
    result = run_grid(options.file, folder, cores=options.cores, profile=options.profile)
    return f"{result.markdown()}\nFiles: {folder}", int(result.failures > 0)


def _report(options: argparse.Namespace) -> Result:
    from medbench.runs.report import PLAN, report

    result = report(options.dir)
    if (options.dir / PLAN).exists():
        result.save(options.dir)
    return result.markdown(), 0


def _parity(options: argparse.Namespace) -> Result:
    from medbench.training.parity import TOLERANCE, parity

    table = parity(options.model, options.shape and tuple(options.shape))
    passed = table["passed"].dropna().all()
    text = table.fillna("").to_string(index=False, float_format="{:.1e}".format)
    return f"{text}\n\nRelative L2 errors. Parity at {TOLERANCE:g}: {'passed' if passed else 'FAILED'}.", int(
        not passed
    )


def _list(options: argparse.Namespace) -> Result:
    from medbench.benchmarks import NAMES, get_benchmark

    return "\n\n".join(f"{name}\n{get_benchmark(name).catalogue().to_string(index=False)}" for name in NAMES), 0


def _fetch(options: argparse.Namespace) -> Result:
    dataset = _configured(options, dataset=options.dataset).dataset
    return "\n".join([repr(dataset), *dataset.notes]), 0


def _audit(options: argparse.Namespace) -> Result:
    found = medbench.stages.audit(_configured(options, dataset=options.dataset).dataset)
    findings = "\n".join(f"{check}: {cases}" for check, cases in found.rows)
    heading = "\n".join([repr(found.dataset), *found.dataset.notes])
    return "\n\n".join([heading, found.dataset.balance().to_string(), repr(found), findings]), 0


def _doctor(options: argparse.Namespace) -> Result:
    from medbench.runs.doctor import diagnose

    return "\n".join(f"{subject:18} {finding}" for subject, finding in diagnose()), 0


def _configured(options: argparse.Namespace, **given: str) -> "Run":
    for name, value in options.p:
        if given.setdefault(name, value) != value:
            raise MedbenchError(f"{name} is given as both {given[name]!r} and {value!r}. Give it once.")
    return medbench.Run(**given)


def _json(scores: "pd.DataFrame", **details: Any) -> Result:
    rows = scores.astype(object).where(scores.notna(), None).to_dict("records")
    return json.dumps({"scores": rows, **details}, allow_nan=False), 0

"""Publishing reference results: `python -m medbench.runs.reference REPORT... --phantom REPORT --output FOLDER`."""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medbench import files
from medbench.core.store import PREDICTIONS, read_plan
from medbench.errors import MedbenchError, listing
from medbench.io.pipes import closed_pipe_exits
from medbench.reporting.gathering import Missing, StoredRun, gather
from medbench.reporting.publishing.ownership import LEDGER, ReportFolder
from medbench.reporting.report import Report
from medbench.reporting.reproduction import MANIFESTS, PHANTOM, record_of

_HEADER = (
    *("format", "benchmark", "params", "data", "reduced", "partial", "comparable", "dataset", "model", "framework"),
    *("framework_version", "recipe", "overrides", "settings", "setup_key"),
)
_OF_A_STAGE = (
    *("key", "files", "time", "commit", "dirty", "versions", "hardware", "accelerator", "threads", "parameters"),
    *("selected_epoch", "chosen", "baseline", "budget", "modality", "skipped", "lower_is_better"),
)
_KEPT_NOTE = re.compile(r"[^:]+: Small sample: ")  # other notes may name cases or files
_WITHHELD = "The grid's own report gives the cause."
_PATH = re.compile(r"(?<![\w.<)/])(?:~|\.\.)?(?:/[\w.@+~-]+){2,}|\b[A-Za-z]:\\\w|\b(?:file|https?)://")
_PATH_IN_A_VALUE = re.compile(rf"{_PATH.pattern}|(?:^|(?<=[:=]))~?/")  # a folder's name may hold a space
_PUBLISHED = re.compile(
    rf"({PHANTOM}/)?(index\.html|summary\.md|scores\.csv|{MANIFESTS}|leaderboards/\w+\.(md|csv|tex)|"
    r"figures/[\w-]+\.(pdf|png))"
)
_WORD = re.compile(r"[\w-]+")


def publish(real: Sequence[Path], phantom: Path | None, output: Path) -> int:
    """Replace `output`, and return its size in bytes. Nothing is written there unless the checks pass."""
    _earlier_results(output)
    runs, missing = _merged(real)
    if not any(map(_is_real, runs)):
        raise MedbenchError(f"No run on real data has scores in {listing(real)}. Run params/reference.yaml first.")
    apart, missing_apart = _merged([phantom] if phantom else [])
    synthetic = list({run.name: run for run in (*runs, *apart) if not _is_real(run)}.values())
    if phantom and all(map(_is_real, apart)):
        raise MedbenchError(
            f"No synthetic run has scores in {phantom}. Give the report folder of params/phantoms.yaml."
        )
    with tempfile.TemporaryDirectory(prefix="medbench-") as scratch:
        draft = Path(scratch) / "reference"
        links = {"The phantom's scores, kept apart": f"{PHANTOM}/index.html"} if synthetic else {}
        _write(draft, list(filter(_is_real, runs)), missing, "Reference results", links)
        if synthetic:
            links = {"The results on real data": "../index.html"}
            _write(draft / PHANTOM, synthetic, missing_apart, "Reference results on the phantom (SYNTHETIC)", links)
        check(draft, {name for run in runs if _is_real(run) for name in _case_names(run)})
        contents = {path.relative_to(draft).as_posix(): path.read_bytes() for path in _files_in(draft)}
    outdated = _earlier_results(output)
    ReportFolder(output).write(contents, outdated)
    # Git replaces these files too, and a ledger would not follow that.
    (output / LEDGER).unlink()
    for folder in sorted({(output / name).parent for name in outdated}, reverse=True):
        if not any(folder.iterdir()):
            folder.rmdir()
    return sum(map(len, contents.values()))


def check(folder: Path, case_names: set[str]) -> None:
    """Refuse any file but our tables and plots, a picture inside a plot, a path or address, and a case's name."""
    for path in _files_in(folder):
        name, content = path.relative_to(folder).as_posix(), path.read_bytes()
        text = "" if path.suffix in (".pdf", ".png") else content.decode()
        if not _PUBLISHED.fullmatch(name):
            fault = "is not a table or a plot"
        elif b"/Subtype /Image" in content or "data:image" in text:
            fault = "holds a picture"
        elif found := _PATH.search(text):
            fault = f"holds the path or address {found[0]}"
        elif named := case_names.intersection(_WORD.findall(text)):
            fault = f"names the cases {listing(sorted(named))}"
        else:
            continue
        raise MedbenchError(f"Nothing was published, because {name} {fault}. Leave that run out, or rename it.")


def _earlier_results(output: Path) -> list[str]:
    """The names of the files to replace. Raises if there is any other."""
    names = [path.relative_to(output).as_posix() for path in _files_in(output)]
    earlier = ReportFolder(output)
    strangers = [name for name in names if not (_PUBLISHED.fullmatch(name) and earlier.is_ours(name))]
    if "scores.csv" in names and MANIFESTS not in names:
        strangers = names  # a saved report. Publishing writes the manifests before the scores.
    if strangers or output.is_file():
        raise MedbenchError(
            f"{output} holds something other than reference results: {listing(strangers or [output.name], 20)}. "
            "Move that, or choose another output."
        )
    return names


def _files_in(folder: Path) -> list[Path]:
    """Hidden files, such as a file manager's, are neither published nor in the way."""
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))


def _is_real(run: StoredRun) -> bool:
    return run.manifest["data"] == "real"


def _merged(folders: Iterable[Path]) -> tuple[list[StoredRun], list[Missing]]:
    runs, missing, done = dict[str, StoredRun](), dict[str, Missing](), set[str]()
    for folder in folders:
        found, lacking = gather(folder)
        runs |= {run.name: run for run in found if run.scores}
        missing |= {cell.cell: Missing(cell.cell, cell.status, _WITHHELD) for cell in lacking}
        done |= set(read_plan(folder).get("cells", ())) - {cell.cell for cell in lacking}
    return list(runs.values()), [cell for name, cell in missing.items() if name not in done]


def _write(folder: Path, runs: list[StoredRun], missing: list[Missing], title: str, links: dict[str, str]) -> None:
    public = [replace(run, manifest=_public(run.manifest), notebook=None) for run in runs]
    Report(public, missing).save(folder, title=title, links=links, plot=_is_real(runs[0]))
    files.write_text(folder / MANIFESTS, "".join(map(record_of, public)))


def _public(manifest: dict[str, Any]) -> dict[str, Any]:
    stages = {
        stage: {name: entry[name] for name in _OF_A_STAGE if name in entry}
        for stage, entry in manifest["stages"].items()
    }
    stages["scoring"]["notes"] = list(filter(_KEPT_NOTE.match, manifest["stages"]["scoring"].get("notes", ())))
    return _without_paths({name: manifest[name] for name in _HEADER if name in manifest} | {"stages": stages})


def _without_paths(value: Any) -> Any:
    """A value that holds a path or an address keeps only its last part."""
    if isinstance(value, dict):
        return {_without_paths(key): _without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    if isinstance(value, str) and (found := _PATH_IN_A_VALUE.search(value)):
        last = "(address withheld)" if "://" in found[0] else re.split(r"[/\\]", value.rstrip("/\\"))[-1]
        return value[: found.start()] + last
    return value


def _case_names(run: StoredRun) -> set[str]:
    """The ids of a run's cases and patients, where they could not pass for a word or a number."""
    try:
        with np.load(run.folder / PREDICTIONS, allow_pickle=False) as arrays:
            ids = {str(each) for name in arrays if name.endswith(("_ids", "_patients")) for each in arrays[name]}
    except OSError as error:
        raise MedbenchError(f"{run.name} has lost its predictions. Run it again.") from error
    stems = {Path(each).stem for each in ids}
    return {stem for stem in stems if len(stem) > 4 and re.search(r"\d", stem) and re.search(r"[A-Za-z_]", stem)}


@closed_pipe_exits()
def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m medbench.runs.reference", description="Publish reference results.")
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT", help="report folders of grids on real data")
    parser.add_argument("--phantom", type=Path, metavar="REPORT", help="a report folder whose synthetic runs are added")
    parser.add_argument("--output", type=Path, default=Path("reports/reference"), help="default: %(default)s")
    options = parser.parse_args(arguments)
    try:
        size = publish(options.reports, options.phantom, options.output)
    except MedbenchError as error:
        print(f"medbench: {error}", file=sys.stderr)
        return 2
    print(f"Published {options.output}: {size / 1e6:.1f} MB, with no dataset images or text and no machine paths.")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())

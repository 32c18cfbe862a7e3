"""Sorting stored set-ups into leaderboards, and testing each row against its board's leader."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from medbench import files
from medbench.core import store
from medbench.core.registry import find_benchmark, installed_benchmark
from medbench.core.store import SUMMARY
from medbench.data.audit import CHECKS
from medbench.display import tables
from medbench.metrics.comparison import holm
from medbench.metrics.scorer import BESIDE
from medbench.reporting import speed, titles
from medbench.reporting.gathering import Manifest, Setup, StoredRun, lower_is_better, setup_details, telling_apart
from medbench.reporting.paired import Contrast, Paired
from medbench.reporting.publishing.board import (
    BASELINE,
    OURS,
    PUBLISHED,
    Board,
    Difference,
    Entry,
    Estimate,
    Source,
    mean,
)

_FINDING = re.compile(rf"^- Audit: ({'|'.join(CHECKS)}) \((\d+)\)\.$", re.MULTILINE)
_MOST_NOTES = 4
_TIED = 1e-9


class _Name(NamedTuple):
    benchmark: str
    mark: str
    dataset: str
    task: str
    setting: str
    split: str


def boards_of(setups: Sequence[Setup]) -> list[Board]:
    """Set-ups share a board only if they were scored on the same cases, and carry the same mark."""
    members: dict[tuple[_Name, tuple[tuple[str, Any], ...]], list[Setup]] = {}
    for setup in setups:
        manifest, data = setup.manifest, setup.manifest["dataset"]
        setting = str(manifest["settings"].get("setting", ""))
        for split in setup.runs[0].held_out:
            name = _Name(manifest["benchmark"], store.mark_of(manifest), data["name"], data["task"], setting, split)
            details = {
                "size": setup_details(manifest)["size"],
                "cases": data["cases"].get(split),
                "comparable": manifest["comparable"]
                and bool((known := find_benchmark(name.benchmark)) and known.published),
                "data": files.fingerprint(data["checksum"], data["classes"], setup.runs[0].headline(split).metric)[:6],
            }
            members.setdefault((name, tuple(details.items())), []).append(setup)
    keys = sorted(members, key=lambda key: (key[0].benchmark, bool(key[0].mark), *map(_natural, key[0][1:5])))
    variants = telling_apart([name for name, _ in keys], [dict(details) for _, details in keys])
    boards, published = [], dict[tuple[str, str], pd.DataFrame]()
    for key, variant in zip(keys, variants, strict=True):
        boards.append(board := _board(key[0], members[key], variant))
        if dict(key[1])["comparable"] and not board.mark:
            _add_published(board, [setup.manifest for setup in members[key]], published)
    return boards


def _natural(text: str) -> list[Any]:
    """Return a sort key by which 1% comes before 10%, and 64 before 256."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", text))]


def _board(name: _Name, setups: list[Setup], variant: str) -> Board:
    split, runs = name.split, [run for setup in setups for run in setup.runs if name.split in run.held_out]
    found = dict.fromkeys(metric for run in runs for metric in run.held_out[split])
    headline, *others = found
    metrics = [headline, *sorted(others, key=lambda metric: metric.startswith(BESIDE))]
    entries = [_entry(setup, split, headline) for setup in setups]
    endings = telling_apart([entry.label for entry in entries], [setup_details(setup.manifest) for setup in setups])
    for entry, ending in zip(entries, endings, strict=True):
        entry.details += f", {ending}" if ending else ""
    notes = dict.fromkeys(
        note.removeprefix(f"{split}: ")
        for run in runs
        for note in run.manifest["stages"]["scoring"].get("notes", ())
        if note.startswith(f"{split}: ")
    )
    board = Board(
        **name._asdict(),
        subject=_subject(name, variant, official=runs[0].manifest["dataset"]["origin"] == "official"),
        metrics=metrics,
        entries=entries,
        facts=_facts(runs),
        notes=list(notes)[:_MOST_NOTES],
        variant=variant,
        lower_is_better={metric for run in runs for metric in lower_is_better(run.manifest)},
    )
    entries.sort(key=lambda entry: (board.badness(entry.estimates[headline].value), entry.setup))
    order = [board.badness(entry.estimates[headline].value) for entry in entries]
    for entry, place in zip(entries, order, strict=True):
        entry.rank = None if place == math.inf or board.all_zero else bisect_left(order, place) + 1
    entries.extend(_baselines(runs, split))
    return board


def _subject(name: _Name, variant: str, *, official: bool) -> str:
    # A user's own folder may have the name of a public set.
    dataset, split = (
        titles.dataset_title(name.benchmark, each) if official else each for each in (name.dataset, name.split)
    )
    task = titles.task_title(name.benchmark, name.task)
    parts = [dataset, task, name.setting, "" if name.split == "test" else f"on {split}", variant]
    return ", ".join(filter(None, parts))


def _entry(setup: Setup, split: str, headline: str) -> Entry:
    manifest, runs = setup.manifest, [run for run in setup.runs if split in run.held_out]
    seeds = [run.held_out[split] for run in runs]
    gains = [
        [tables.number(row[name]) for name in ("difference", "low", "high")]
        for run in runs
        for row in run.baseline
        if (row["split"], row["metric"]) == (split, headline)
    ]
    name = manifest["params"].get("name")
    return Entry(
        OURS,
        name or manifest["model"],
        {
            metric: Estimate.over([scores[metric][3:6] for scores in seeds])
            for metric in seeds[0]
            if all(metric in scores for scores in seeds)
        },
        setup=setup.name,
        swept=setup.swept,
        details=f"{manifest['model']}, {manifest['recipe']}" if name else manifest["recipe"],
        framework=manifest["framework"],
        device=manifest["params"]["device"],
        control=bool(manifest["settings"].get("control")),
        contestant=(
            name or str(manifest["settings"].get("encoder") or manifest["model"]),
            manifest["params"]["recipe"],
        ),
        against_baseline=Difference(*Estimate.over(gains)[:3]) if gains else None,
        sources=[_source(run, split) for run in runs],
    )


def _source(run: StoredRun, split: str) -> Source:
    stages = inference, _ = run.manifest["stages"]["inference"], run.manifest["stages"]["scoring"]
    commits = [(stage["commit"] or "no commit")[:10] + (" with changes" if stage["dirty"] else "") for stage in stages]
    machine = speed.MACHINE.format(**inference["hardware"])
    hardware = "; ".join(filter(None, [inference.get("accelerator"), machine, f"threads: {inference['threads']}"]))
    versions = inference["versions"]
    if run.manifest["framework_version"] not in versions.values():
        versions = versions | {run.manifest["framework"]: run.manifest["framework_version"]}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    commit = ", scored at ".join(dict.fromkeys(commits))
    return Source(run.name, run.seed, run.headline(split), inference["time"], commit, hardware, listed, run.notebook)


def _baselines(runs: list[StoredRun], split: str) -> Iterator[Entry]:
    values: dict[str, dict[str, list[float]]] = {}
    for run in runs:
        for row in (row for row in run.baseline if row["split"] == split):
            own = values.setdefault(run.manifest["stages"]["inference"]["baseline"], {})
            own.setdefault(row["metric"], []).append(tables.number(row["baseline"]))
    for name, own in values.items():
        yield Entry(BASELINE, name, {metric: Estimate(mean(each)) for metric, each in own.items()})


def _audit_of(run: StoredRun) -> dict[str, int] | None:
    """Return what each check found in the very cases that the run used."""
    if (summary := run.vouched("summary", SUMMARY)) is None:
        return None
    # The first release kept these counts only in the summary's text.
    record = run.manifest["stages"]["summary"]
    return record["audit"] if "audit" in record else dict(_FINDING.findall(summary.decode()))


def _facts(runs: list[StoredRun]) -> dict[str, str]:
    data, skipped = runs[0].manifest["dataset"], runs[0].manifest["stages"]["scoring"].get("skipped", {})
    audit = next((found for found in map(_audit_of, runs) if found is not None), None)
    findings = "; ".join(f"{check} ({count})" for check, count in (audit or {}).items())
    return {
        "origin": data["origin"],
        "licence": data["licence"] or "not stated",
        "cases": ", ".join(f"{count:,} {split}" for split, count in data["cases"].items()),
        "audit": findings or ("not audited" if audit is None else "nothing found"),
        "skipped": ", ".join(f"{count} {unit.replace('_', ' ')}" for unit, count in skipped.items() if count) or "none",
        "checksum": data["checksum"],
    }


def _add_published(board: Board, manifests: list[Manifest], read: dict[tuple[str, str], pd.DataFrame]) -> None:
    benchmark, source = installed_benchmark(board.benchmark), (board.benchmark, board.dataset)
    assert benchmark.published is not None
    first = source not in read
    table = read[source] = benchmark.published(board.dataset) if first else read[source]
    if "method" not in table:
        board.published_apart = table if first and len(table) else None
    elif board.split == "test":
        if benchmark.published_beside:
            table = pd.concat(map(benchmark.published_beside, manifests)).drop_duplicates()
        for row in table.to_dict("records"):
            if figures := {metric: Estimate(row[metric]) for metric in board.metrics if not pd.isna(row.get(metric))}:
                board.entries.append(Entry(PUBLISHED, row["method"], figures))
    if board.published_apart is not None or board.entries[-1].kind == PUBLISHED:
        board.published_as = f"{benchmark.published_as}, from {benchmark.citation}"


def against_leader(board: Board, setups: Mapping[str, Setup]) -> list[Contrast]:
    leader, *rest = (setups[entry.setup] for entry in board.ours)
    return [] if board.all_zero else [Contrast(leader, other, board.split) for other in rest]


def enter_tests(board: Board, tests: Sequence[Paired]) -> None:
    """Enter the results of the contrasts that `against_leader` gave.

    The leader was chosen by these very scores, so Holm's family is every pair on the board, and a pair that was not
    tested counts as p = 1.
    """
    if not tests:
        return
    leader, *rest = board.ours
    p_holm = holm([test.p for test in tests], family=math.comb(len(board.ours), 2))
    for entry, test, corrected in zip(rest, tests, p_holm.tolist(), strict=True):
        gap = entry.estimates[board.headline].value - leader.estimates[board.headline].value
        if test.metric == board.headline:
            entry.against_leader = Difference(gap, test.low, test.high, test.p, corrected)
        else:
            entry.against_leader = Difference(gap, remark=test.remark or "scored by another metric")
    if all(test.gaps is not None for test in tests):
        _enter_first_shares(board, np.array([np.zeros_like(tests[0].gaps), *(test.gaps for test in tests)]))


def _enter_first_shares(board: Board, gaps: np.ndarray) -> None:
    """`gaps` holds each row less the leader, in the same resamples. Rows that tie share that resample."""
    scores = np.nan_to_num(-gaps if board.headline in board.lower_is_better else gaps, nan=-np.inf)
    first = scores >= scores.max(axis=0) - _TIED
    for entry, share in zip(board.ours, (first / first.sum(axis=0)).mean(axis=1).tolist(), strict=True):
        entry.first_share = share


def mark_differing(boards: Sequence[Board], pairs: Iterable[Contrast]) -> None:
    entries = {(entry.setup, board.split): entry for board in boards for entry in board.ours}
    for first, second, split in pairs:
        one, other = (entries.get((side.name, split or "")) for side in (first, second))
        if one and other:
            one.differs_from, other.differs_from = other.where, one.where

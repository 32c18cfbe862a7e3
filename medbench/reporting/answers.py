"""The three sentences that a report opens with."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from medbench.core.store import FAILED, NOT_RUN
from medbench.display.tables import counted
from medbench.errors import listing
from medbench.reporting.gathering import Missing, Setup, StoredRun
from medbench.reporting.paired import Contrast
from medbench.reporting.publishing.contents import Answer
from medbench.reporting.reproduction import DIFFERENT, SAME
from medbench.reporting.titles import benchmark_title

_MOST_NAMED = 2


def what_ran(runs: Sequence[StoredRun], missing: Sequence[Missing]) -> Answer:
    kinds = []
    for data in ("real", "synthetic"):
        if names := [run.manifest["benchmark"] for run in runs if run.manifest["data"] == data]:
            share = "" if len(names) == len(runs) else f"{len(names):,} "
            kinds.append(f"{share}on {data} data ({', '.join(map(benchmark_title, sorted(set(names))))})")
    ran = ", ".join(filter(None, [f"{counted(len(runs), 'run')} finished", " and ".join(kinds)]))
    counts = Counter(cell.status for cell in missing)
    words = {FAILED: "failed", NOT_RUN: "did not run"}
    lost = " and ".join(f"{counted(counts[status], 'cell')} {words[status]}" for status in words if counts[status])
    return Answer(f"{ran}; {lost or 'nothing failed or is missing'}.", "missing", bool(missing))


def frameworks_agree(pairs: pd.DataFrame, contrasts: Sequence[Contrast], failed_parity: int) -> Answer:
    across = {first.manifest["framework"] != second.manifest["framework"] for first, second, _ in contrasts}
    sides = " and ".join("frameworks" if each else "devices" for each in sorted(across, reverse=True))
    judged = pairs[pairs["agree"].notna()]
    differing, total = judged["setup"][~judged["agree"]], counted(len(judged), "pair")
    if pairs.empty:
        text = "The frameworks were not compared, since no model ran on both"
    elif judged.empty:
        text = "The frameworks were not compared, since no pair could be judged"
    elif differing.empty:
        text = f"The {sides} agree in {len(judged):,} of {total}, within the 95% intervals"
    else:
        text = f"The {sides} differ in {len(differing):,} of {total}, beyond the 95% intervals: {_named(differing)}"
    if 0 < len(judged) < len(pairs):
        text += f"; {len(pairs) - len(judged):,} more could not be judged"
    if failed_parity:
        text += f"; {counted(failed_parity, 'parity check')} failed"
    anchor = "parity" if failed_parity and differing.empty else "frameworks"
    return Answer(f"{text}.", anchor, bool(len(differing) or failed_parity))


def reproduced(table: pd.DataFrame, setups: Sequence[Setup]) -> Answer:
    if table.empty:
        return Answer("The reference results were not checked, since they include none of these runs.")
    # A run has a row for each held-out split, and is only as good as the worst.
    verdicts = table.groupby(["setup", "seed"], sort=False)["reproduced"].agg(set)
    missed = [setup for (setup, _), found in verdicts.items() if DIFFERENT in found]
    real = {setup.name for setup in setups if setup.manifest["data"] == "real"}
    on_real = sum(setup in real for setup, _ in verdicts.index)
    shared = f"of {counted(len(verdicts), 'run')} that they include"
    if missed:
        text = f"The reference results were NOT reproduced by {len(missed):,} {shared}: {_named(missed)}."
    else:
        details = f"{on_real or 'none'} on real data, {sum(found == {SAME} for found in verdicts) or 'none'} identical"
        text = f"The reference results were reproduced by {len(verdicts):,} {shared} ({details})."
    return Answer(text, "reproduction", bool(missed))


def _named(setups: Sequence[str]) -> str:
    return listing((f'"{setup}"' for setup in dict.fromkeys(setups)), _MOST_NAMED)

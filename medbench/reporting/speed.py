"""Timings as tables, and what a ratio of two of them may be put down to."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from medbench.display import tables
from medbench.display.noted import NotedFrame

PAIR_COLUMNS = [
    *(
        "setup",
        "weights",
        "first",
        "second",
        "split",
        "metric",
        "first_value",
        "second_value",
        "difference",
        "low",
        "high",
    ),
    *("first_per_s", "second_per_s", "speed_ratio", "verdict", "agree"),
]
FRAMEWORK_DIFFERENCE = "a framework difference"
MACHINE = "{cpu}, {cores} cores, {system}"
_BUSY = "other processes were busy during the timing"


def _hardware(timing: dict[str, Any]) -> str:
    machine = MACHINE.format(**timing["hardware"])
    return f"{timing['accelerator']} with {machine}" if timing["accelerator"] else machine


_CONDITIONS: dict[str, Callable[[dict[str, Any]], object]] = {
    "hardware": _hardware,
    "threads": lambda timing: timing["threads"],
    "precision": lambda timing: timing["precision"],
    "batch size": lambda timing: timing["batch_size"],
    "input": lambda timing: "×".join(map(str, timing["input"])),
}


def verdict(frameworks: tuple[str, str], timings: Sequence[dict[str, Any]]) -> str:
    """A ratio is put down to the frameworks only if nothing else about the timings differs."""
    values = {name: list(dict.fromkeys(str(read(timing)) for timing in timings)) for name, read in _CONDITIONS.items()}
    unlike = [f"{name} ({' against '.join(found)})" for name, found in values.items() if len(found) > 1]
    obstacles = {
        "the framework is the same": frameworks[0] == frameworks[1],
        f"they differ in {', '.join(unlike)}": unlike,
        _BUSY: any(each["busy"] for each in timings),
    }
    reasons = [reason for reason, applies in obstacles.items() if applies]
    return f"not {FRAMEWORK_DIFFERENCE}: {'; '.join(reasons)}" if reasons else FRAMEWORK_DIFFERENCE


def _conditions(timing: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {read(timing)}" for name, read in _CONDITIONS.items() if name != "batch size")


def circumstances(timing: dict[str, Any]) -> str:
    return f"{_conditions(timing)}; {_BUSY}" if timing["busy"] else _conditions(timing)


def timing_table(timing: dict[str, Any], title: str) -> pd.DataFrame:
    notes = [
        f"{title}. Timed with {_conditions(timing)}.",
        f"An input is one image or one window of a volume. The framework alone takes {timing['framework_mb']:.0f} MB.",
    ]
    if timing["busy"]:
        notes.append(f"Do not rely on these figures: {_BUSY}.")
    return NotedFrame.of(pd.DataFrame(timing["rows"]).dropna(axis=1).round(2), notes)


def pairs_markdown(pairs: pd.DataFrame) -> str:
    return tables.markdown(pairs_shown(pairs))


def pairs_shown(pairs: pd.DataFrame) -> pd.DataFrame:
    def shown(pair: Any) -> dict[str, str]:
        scored, timed = not pd.isna(pair.difference), not pd.isna(pair.speed_ratio)
        return {
            "setup": pair.setup,
            "sides": f"{pair.first} → {pair.second}",
            "weights": pair.weights,
            "score": f"{pair.metric} on {pair.split} {pair.first_value:.4f} → {pair.second_value:.4f}"
            if scored
            else "undefined",
            "paired difference": tables.difference(pair.difference, pair.low, pair.high, 4) if scored else "",
            "agree": "" if pd.isna(pair.agree) else "yes" if pair.agree else "NO",
            "inputs/s": f"{pair.first_per_s:,.1f} → {pair.second_per_s:,.1f}" if timed else "",
            "speed ratio": f"{pair.speed_ratio:.2f}×, {pair.verdict}" if timed else pair.verdict,
        }

    return pd.DataFrame([shown(pair) for pair in pairs.itertuples()])

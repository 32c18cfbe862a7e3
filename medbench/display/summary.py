"""A run's summary, as people read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from medbench.display import tables
from medbench.metrics.scorer import ALL, BESIDE


@dataclass(frozen=True, repr=False)
class Summary:
    """What `stages.summarize` returns. It shows itself as Markdown.

    Attributes:
        scores: One row for each metric, split and group, with its 95% interval.
        baseline: The baseline model's scores and the run's paired differences from them. Empty if there is none.
        published: The benchmark's own figures. Empty unless the run may be compared with them.
        notes: What a reader of the scores should know about the data, the run and the audit.
    """

    title: str
    mark: str
    scores: pd.DataFrame
    published: pd.DataFrame
    citation: str
    notes: tuple[str, ...]
    baseline: pd.DataFrame = field(default_factory=pd.DataFrame)
    failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    read: tuple[str, ...] = ()  # how the user's files were read
    cautions: tuple[str, ...] = ()  # those of the notes that stand at the head
    groups: Mapping[str, str] = field(default_factory=dict)  # shown as metrics of their own, under these titles

    def markdown(self) -> str:
        """Return the scores, the published figures and the notes as Markdown, as the run's summary.md has them."""
        overall = self.scores[self.scores["group"] == ALL]
        for group, title in self.groups.items():
            overall = pd.concat([overall, self.scores[self.scores["group"] == group].assign(metric=title)])
        parts = [f"**{tables.escape(line)}**" for line in (tables.titled(self.title, self.mark), *self.cautions)]
        parts += map(tables.escape, self.read)
        if overall.empty:
            parts.append("The cases have no labels, so there are predictions but no scores.")
        else:
            tall = len(self.baseline) or overall["metric"].str.startswith(BESIDE).any()
            table = _by_metric(overall, self.baseline) if tall else _by_split(overall)
            parts += [tables.markdown(table), "Brackets hold 95% bootstrap intervals."]
        if len(self.failures):
            parts += ["Answers that could not be read:", tables.markdown(self.failures.drop_duplicates("reason"))]
        if len(self.published):
            parts += [f"Published {self.citation}:", tables.markdown(self.published)]
        elif self.mark:
            parts.append(f"This run is {self.mark.replace(', ', ' and ')}, so no published figure stands beside it.")
        if notes := [note for note in self.notes if note not in self.cautions]:
            parts.append(tables.bullets(map(tables.escape, notes)))
        return "\n\n".join(parts) + "\n"

    __repr__ = _repr_markdown_ = markdown


def _by_split(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row per split and one column per metric, each value followed by its interval."""
    rows: dict[str, dict[str, object]] = {}
    for score in scores.itertuples():
        row = rows.setdefault(score.split, {"split": score.split, "n": score.n})
        row[score.metric] = _with_interval(score)
    return pd.DataFrame(rows.values()).fillna("")


def _by_metric(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Return one row per split and metric, with any score under the official rules and any baseline's."""
    rows: dict[tuple[str, str], dict[str, object]] = {}
    for score in scores.itertuples():
        metric, shown = score.metric.removeprefix(BESIDE), _with_interval(score)
        row = rows.setdefault((score.split, metric), {"split": score.split, "metric": metric, "n": score.n})
        row["ours" if metric == score.metric else "under the official rules"] = shown
    for paired in (each for each in baseline.itertuples() if (each.split, each.metric) in rows):
        rows[paired.split, paired.metric] |= {
            f"baseline: {paired.name}": tables.figure(paired.baseline),
            "paired difference": tables.difference(paired.difference, paired.low, paired.high),
        }
    return pd.DataFrame(rows.values())


def _with_interval(score: Any) -> str:
    value, low, high = map(tables.figure, (score.value, score.low, score.high))
    return value if pd.isna(score.low) else f"{value} ({low}–{high})"

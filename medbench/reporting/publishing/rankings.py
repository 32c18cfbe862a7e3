"""Each model's mean rank over the leaderboards that the models share."""

import math
from collections.abc import Sequence

import pandas as pd

from medbench.reporting.publishing.board import Board, mean

COLUMNS = ["benchmark", "mark", "model", "mean_rank", "boards"]
NOTE = (
    "A model's score on a board is its mean over its rows there. Ranks count only the boards on which every "
    "ranked model has a score, and models that tie to six decimals share their places."
)
_DECIMALS = 6  # beyond these lie float32's rounding and BLEU's smoothing


def rankings(boards: Sequence[Board]) -> list[pd.DataFrame]:
    """A table per benchmark and mark where models meet: COLUMNS, then the headline score on each board."""
    groups: dict[tuple[str, str], list[Board]] = {}
    for board in boards:
        groups.setdefault((board.benchmark, board.mark), []).append(board)
    return [table for group in groups.values() if len(table := _ranking(group))]


def column_of(board: Board) -> str:
    return f"{board.name}: {board.heading}"


def _ranking(boards: list[Board]) -> pd.DataFrame:
    one_recipe = len({entry.contestant[1] for board in boards for entry in board.ours if not entry.control}) == 1
    contests = [
        (board, found) for board in boards if not board.all_zero and len(found := _scores(board, one_recipe)) > 1
    ]
    if not contests:
        return pd.DataFrame()
    # The models of the fullest board are ranked, since models that never meet have no order.
    fields = dict.fromkeys(frozenset(found) for _, found in contests)
    most = max(map(len, fields))
    ranked = max(
        (field for field in fields if len(field) == most),
        key=lambda field: sum(field <= found.keys() for _, found in contests),
    )
    places = pd.DataFrame(
        {model: round(board.badness(found[model]), _DECIMALS) for model in ranked}
        for board, found in contests
        if ranked <= found.keys()
    ).rank(axis=1)
    scores = pd.DataFrame({column_of(board): found for board, found in contests})
    names = {"benchmark": boards[0].benchmark, "mark": boards[0].mark, "model": scores.index}
    counted = {"mean_rank": places.mean(), "boards": scores.index.isin(ranked) * len(places)}
    table = pd.concat([pd.DataFrame(names | counted, scores.index), scores], axis=1)
    return table.sort_values(["mean_rank", "model"], ignore_index=True)


def _scores(board: Board, one_recipe: bool) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for entry in (entry for entry in board.ours if not entry.control):
        name = entry.contestant[0] if one_recipe else ", ".join(entry.contestant)
        values.setdefault(name, []).append(entry.estimates[board.headline].value)
    return {name: value for name, each in values.items() if not math.isnan(value := mean(each))}

"""BenchX's tasks, and the sides at which it stores images."""

from medbench.targets import Target, target_of

TASKS = ("classification", "segmentation", "report", "retrieval")
PER_CENTS = (1, 10, 100)
MASKED_SIDE, PLAIN_SIDE = 512, 256
SEGMENTATION = "segmentation2d"


def target_for(task: str) -> Target:
    """Return what one of `TASKS` predicts."""
    return target_of({"segmentation": SEGMENTATION}.get(task, task))

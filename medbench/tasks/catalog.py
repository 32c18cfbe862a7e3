"""The tasks that no one benchmark owns."""

from medbench.core.task import Task
from medbench.targets import TARGETS
from medbench.tasks.classification import ClassificationTask
from medbench.tasks.regions import Detection, Ellipse, Localization, Segmentation
from medbench.tasks.text import Report, Retrieval

TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        *(ClassificationTask(name) for name, target in TARGETS.items() if target.classifies),
        *(Segmentation(2), Segmentation(3), Localization(), Detection(), Ellipse(), Retrieval(), Report()),
    )
}

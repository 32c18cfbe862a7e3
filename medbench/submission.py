"""`medbench.submit`: predictions from a user's own loop, stored as a run."""

from collections.abc import Mapping
from typing import Any

from medbench.core import stages
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.parameters import OWN_TRAINING
from medbench.core.run import Run
from medbench.data.cases import Dataset, Split
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError, listing, unknown
from medbench.scoring.submitted import SplitReader

# How the run would have trained has no bearing on a submission.
_OF_THE_MODEL = ("epochs", "lr", "batch_size", "checkpoint", "checkpoint_classes", "port", "input_size", *OWN_TRAINING)


class Submitted(Method):
    def __init__(self, predictions: dict[str, Predicted], name: str, notes: list[str]) -> None:
        self.predictions, self.submitted, self.label, self.notes = predictions, tuple(predictions), name, notes

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        note = "Submitted: medbench did not make these predictions, and cannot tell what the model was trained on."
        return Plan(framework="external", framework_version="unknown", notes=(note, *self.notes))

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        return Checkpoint()

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        return self.predictions[context.split_name]


def submit(run: Run, predictions: Mapping[str, Any], *, name: str, by_id: bool = False, **options: Any) -> Run:
    """Store predictions that were made elsewhere as a run, which is marked as submitted.

    Args:
        run: Any run on the same data. It gives the cases, the seed and the scoring, and is not trained.
        predictions: For each held-out split, its probabilities, masks, boxes or reports. The val split may be left out.
            Give a sequence in the order of the split's cases, a dict by id, or what `score` reads.
        name: What tables and plots call it.
        by_id: Join a table or a dict on its ids, although they are in another order than the split's.
        **options: How to read a table or a file, as in `score`.

    Returns:
        The scored run, for `report`, `compare` and `stages`.

    >>> theirs = submit(run, {"val": val_scores, "test": test_scores}, name="my loop")
    >>> report([run, theirs])
    """
    if not isinstance(run, Run) or not isinstance(predictions, Mapping) or not str(name or "").strip():
        raise MedbenchError('Give a Run, predictions by split and a name: submit(run, {"test": scores}, name="mine").')
    unset = {each: None for each in _OF_THE_MODEL if each in type(run.params).model_fields}
    changes = unset | {"name": name, "device": "cpu", "precision": "float32", "timing": False, "parity": False}
    whole = run.but(**changes).dataset if run.params.checkpoint else run.dataset
    # MedVision asks its questions of the masks of one split.
    dataset = getattr(whole, "regions", None) or whole
    held_out = [each for each in dataset.splits if each != "train" and (dataset is whole or each in whole.splits)]
    for split in predictions:
        if split not in held_out:
            raise unknown("held-out split", split, held_out)
    if missing := [each for each in held_out if each not in predictions and (each != "val" or len(held_out) == 1)]:
        raise MedbenchError(f"The submission lacks the split {listing(missing)}. Predict every case of it.")
    notes: list[str] = []
    read = {
        split: SplitReader(dataset, split, options, by_id, run.benchmark.fit_mask, notes).read(predictions[split])
        for split in held_out
        if split in predictions
    }
    submission = run.but(model=Submitted(read, name, notes), **changes)
    submission.dataset = whole
    stages.summarize(submission)
    return submission

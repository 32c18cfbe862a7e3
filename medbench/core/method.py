"""What a method gives the inference stage: a plan, a fitted model and its predictions."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medbench.backends.base import Backend, Weights
from medbench.core.parameters import OWN_TRAINING, READING, SCORING
from medbench.core.registry import get_task
from medbench.data.cases import Dataset, Split
from medbench.data.leaks import development_digests
from medbench.data.predictions import Predicted, Predictions
from medbench.training.checkpoint import CheckpointMetadata, in_terms_of
from medbench.training.loop import RESUME_FILE, Training
from medbench.training.own_code import OwnCode
from medbench.training.preprocessing import Preprocessing
from medbench.training.recipe import Recipe

# The run's key covers these parameters in other ways, or they have no bearing on its predictions.
_KEYED_ELSEWHERE = {"dataset", "model", "seed", "threads", "limit", "timing", "parity", "port", "name"}
_KEYED_ELSEWHERE |= {*READING, *SCORING}


@dataclass
class Plan:
    """A run with every default resolved. A method fills in what it knows, and the planner does the rest."""

    settings: dict[str, Any] = field(default_factory=dict)  # with the data and the seed, all that decides predictions
    network: str = ""  # the model as its checkpoint names it; by default the method's name
    model: str = ""  # the model as reports name it; by default the network
    framework: str = "numpy"  # a backend, or the name of any installed distribution
    framework_version: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)  # how the run departs from its recipe
    recipe: str = ""  # as reports show it; by default the recipe's name with the overrides
    notes: tuple[str, ...] = ()
    synthetic: bool = False
    reduced: bool = False  # it has only some of the dataset's cases
    comparable: bool = True  # it may stand beside published figures
    remote: bool = False  # the model runs elsewhere, so this machine's threads have no bearing on it
    takes: tuple[str, ...] = ()  # those of the parameters in OWN_TRAINING that it obeys. The others are refused


@dataclass
class Checkpoint:
    """A fitted model. Its `weights` and `metadata` are stored with the run, and `model` stays in memory."""

    weights: Weights = field(default_factory=dict)
    metadata: CheckpointMetadata | None = None
    model: Any = None


@dataclass(frozen=True)
class Context:
    """The run that a method serves. During `fit`, `dataset` has the train and val splits only.

    What a method adds to `record` goes into the manifest. It lists in `files` those that it writes to `folder`.
    """

    params: Any
    dataset: Dataset
    plan: Plan
    folder: Path
    open_backend: Callable[[], Backend]
    split_name: str = ""  # of the split that is being predicted
    record: dict[str, Any] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    @property
    def backend(self) -> Backend:
        return self.open_backend()

    @property
    def seed(self) -> int:
        return self.params.seed

    @property
    def training(self) -> Training:
        """What the training loop takes, with the recipe that was planned."""
        recipe, params = Recipe(**self.plan.settings["training"]), self.params
        own = OwnCode(params.loss, params.augment, params.optimizer, bool(params.balanced))
        return Training(self.backend, recipe, self.seed, self.folder / RESUME_FILE, own)

    def describe(self, preprocessing: Preprocessing, **details: Any) -> CheckpointMetadata:
        """Return the metadata of a model that was fitted in this run."""
        dataset, plan = self.dataset, self.plan
        return CheckpointMetadata(
            model=plan.network,
            variant=plan.model.removeprefix(plan.network) if plan.model.startswith(plan.network) else "",
            task=dataset.task,
            classes=dataset.classes,
            preprocessing=preprocessing,
            recipe=plan.recipe,
            trained_on=dataset.name,
            data_identity=dataset.identity,
            data_checksum=dataset.checksum,
            seen_images=base64.b64encode(development_digests(dataset).astype("<u8").tobytes()).decode(),
            full_scale=dataset.full_scale,
            synthetic=plan.synthetic,
            reduced=plan.reduced,
            **details,
        )


class Method(ABC):
    """A way to make predictions. A new one needs only `fit` and `predict`."""

    name = ""  # by default that of its class, in lower case
    tasks: Collection[str] | None = None  # the names of those that it can predict, or None for any
    submitted: Collection[str] = ()  # the splits, if it only hands over predictions that were made elsewhere
    # The parameters that a run with a checkpoint has no use for.
    training_parameters: tuple[str, ...] = ("recipe", "epochs", "lr", "batch_size", *OWN_TRAINING)

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        """Return the plan of a run that trains, without importing a framework.

        By default its settings are all the parameters that were given, so that no stored run is ever out of date.
        """
        given = params.model_dump(mode="json", exclude_defaults=True, exclude=_KEYED_ELSEWHERE)
        return Plan(given, overrides={name: given[name] for name in Method.training_parameters if name in given})

    @abstractmethod
    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        """Learn from the training split, and choose settings on the validation split."""

    @abstractmethod
    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        """Return the predictions for every case of a held-out split, in its order."""

    def load(self, checkpoint: Checkpoint, context: Context) -> Any:
        """Return what `predict` will find as `checkpoint.model`. This runs once, before the first split."""
        return checkpoint.model

    def configure_checkpoint(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        """Return what the method adds to the plan of a run that predicts with an earlier run's checkpoint."""
        plan = self.configure(params, dataset)
        return Plan(plan.settings, plan.network, framework=plan.framework, framework_version=plan.framework_version)

    def adapt(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata | None) -> Dataset:
        """Return the dataset in the model's terms. `metadata` is that of an earlier run's checkpoint, or None."""
        return in_terms_of(metadata, dataset) if metadata else dataset

    def baseline(
        self, checkpoint: Checkpoint, predictions: Predictions, context: Context
    ) -> tuple[str, Predictions] | None:
        """Return the name and the predictions of a trivial model, for the same cases."""
        predict = get_task(context.dataset.task).baseline
        return predict(context.dataset, list(predictions.splits)) if predict else None

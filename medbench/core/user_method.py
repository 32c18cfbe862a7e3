"""A user's method, given as `model`, in the place of a benchmark's own."""

import json
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from medbench.cell_objects import is_held
from medbench.core.inference import for_development
from medbench.core.method import Checkpoint, Context, Method, Plan
from medbench.core.parameters import METHODS, Parameters
from medbench.core.planning import check_trainable, limit_override, require_cpu
from medbench.core.store import SUBMITTED
from medbench.data.cases import OBJECT, Dataset, Split, lazy, packed
from medbench.data.predictions import Predicted
from medbench.errors import MedbenchError, listing
from medbench.models.custom import blamed_on
from medbench.settings import PACKAGE
from medbench.source_code import code_digest, imported_files
from medbench.targets import TARGETS
from medbench.training.checkpoint import CheckpointMetadata
from medbench.user_code import installed, is_reference, load_plugin, short_name, source_checksums, source_files

_GEOMETRY = {"boxes": ("x", "y", "width", "height"), "ellipses": ("x", "y", "semi-axis", "semi-axis", "angle")}


def find_method(params: Parameters) -> tuple[Method, str] | None:
    """Return the user's method that `model` names, with its reference. Return None for a network or a factory."""
    model = params.model
    if not params.names_code:
        return None
    # Only code that imports medbench can define a method. A factory is left unopened, as it imports a framework.
    if (
        is_reference(model)
        and not is_held(model)
        and not any(
            imported.is_relative_to(PACKAGE)
            for path in source_files(model)
            for imported in imported_files(path, PACKAGE.parent)
        )
    ):
        return None
    found, reference = load_plugin(model, METHODS), model if is_reference(model) else installed(METHODS)[model].value
    if isinstance(found, type) and issubclass(found, Method):
        with blamed_on(reference, advice="A method needs `fit` and `predict`."):
            found = found()
    if isinstance(found, Method):
        return found, reference
    if not is_reference(model):
        raise MedbenchError(f"{model} is a {type(found).__name__}, not a Method.")
    return None


class UserMethod(Method):
    """Runs a user's method: keys and labels it, keeps the held-out answers from it, and checks what it returns."""

    def __init__(self, method: Method, reference: str) -> None:
        self.method, self.reference, self.submitted = method, reference, method.submitted
        self.name = "predictions" if method.submitted else short_name(reference)
        self.source = [
            *source_checksums(reference),
            code_digest(None if is_held(reference) else type(method), type(self)),
        ]

    def configure(self, params: Any, dataset: Dataset) -> Plan:
        self._check_task(dataset)
        check_trainable(dataset)
        with self._blamed():
            plan = self._completed(self.method.configure(params, for_development(dataset)), params, dataset)
        plan.overrides |= limit_override(params, dataset)
        changes = [f"{name}={value}" for name, value in plan.overrides.items()]
        own = ", ".join([plan.recipe, *changes] if plan.recipe else changes)
        kind = SUBMITTED if self.submitted else "own method"
        plan.recipe, plan.takes = f"{kind} ({own})" if own else kind, ("weight_decay", "balanced")
        return plan

    def configure_checkpoint(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata) -> Plan:
        self._check_task(dataset)
        if metadata.model != self.name:
            raise MedbenchError(f"The checkpoint holds a {metadata.model}, not a {self.name}. Give that as model.")
        with self._blamed():
            return self._completed(
                self.method.configure_checkpoint(params, for_development(dataset), metadata), params, dataset
            )

    def adapt(self, params: Any, dataset: Dataset, metadata: CheckpointMetadata | None) -> Dataset:
        return replace(super().adapt(params, dataset, metadata), scored=tuple(self.submitted) or dataset.scored)

    def fit(self, train: Split, val: Split, context: Context) -> Checkpoint:
        if context.dataset.target.weak:
            train, val = replace(train, truth=None), replace(val, truth=None)
            context = replace(context, dataset=replace(context.dataset, splits={"train": train, "val": val}))
        with self._blamed():
            checkpoint = self.method.fit(train, val, context)
            if not isinstance(checkpoint, Checkpoint):
                raise self.fault(f"returned a {type(checkpoint).__name__} from fit. Return a Checkpoint")
            if wrong := [
                name for name, each in checkpoint.weights.items() if np.asarray(each).dtype.kind not in "biuf"
            ]:
                raise self.fault(f"has weights that are not numbers: {listing(wrong)}. Keep those as its `model`")
        self._check_json(context.record, "a record")
        return checkpoint

    def load(self, checkpoint: Checkpoint, context: Context) -> Any:
        with self._blamed():
            return self.method.load(checkpoint, _without_answers(context))

    def predict(self, checkpoint: Checkpoint, split: Split, context: Context) -> Predicted:
        dataset = context.dataset
        inputs = replace(split, labels=None, truth=None, texts=split.texts if dataset.target.ranked else None)
        with self._blamed():
            cases = self.method.predict(checkpoint, inputs, _without_answers(context))
            if not isinstance(cases, Predicted):
                raise self.fault(f"returned a {type(cases).__name__} from predict. Return Predicted.of(split, scores)")
            if not np.array_equal(cases.ids, split.ids):
                counts = f"{len(cases.ids)} cases that are not the {len(split)} of {context.split_name}"
                raise self.fault(f"predicted {counts}, in their order. Predict every case of the split")
            scores = self._scores(cases, split, dataset)
            regions = self._regions(cases, split, dataset) if dataset.target.regions else cases.found
        self._check_json(context.record, "a record")
        return replace(Predicted.of(split, scores, regions), texts=cases.texts, embeddings=cases.embeddings)

    def checked(self, values: Any, what: str, *shape: int | None) -> np.ndarray:
        """Return the values as an array, if they are finite and have this shape. None stands for any length."""
        array = np.asarray(values)
        if array.ndim != len(shape) or any(
            side not in (None, has) for side, has in zip(shape, array.shape, strict=True)
        ):
            wanted = ", ".join("any" if side is None else str(side) for side in shape)
            raise self.fault(f"returned {what} shaped {array.shape}. The shape must be ({wanted})")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise self.fault(f"returned {what} with values that are not finite numbers")
        return array

    def _scores(self, cases: Predicted, split: Split, dataset: Dataset) -> np.ndarray:
        target, shared = dataset.target, dataset.task in TARGETS
        columns = len(dataset.classes) if shared and not target.text else None
        scores = self.checked(cases.scores, "scores", len(split), columns).astype(float)
        if shared and target.classifies and not 0 <= scores.min() <= scores.max() <= 1:
            raise self.fault(f"returned scores from {scores.min():g} to {scores.max():g}. Give probabilities")
        # Only the second column decides, so two sigmoids could be read against what the model prefers.
        if shared and target.binary and not np.allclose(scores.sum(axis=1), 1, atol=0.02):
            raise self.fault("returned two columns of scores that do not sum to 1. Give their softmax")
        return scores

    def _regions(self, cases: Predicted, split: Split, dataset: Dataset) -> np.ndarray:
        target, classes, regions = dataset.target, len(dataset.classes), []
        if cases.found is None or len(cases.found) != len(split):
            raise self.fault(f"must return an array of regions for each of the {len(split)} cases, as `found`")
        for row, each in enumerate(cases.found):
            values, case = each() if callable(each) else each, split.ids[row]
            if target.weak:
                array = self.checked(values, f"a score map for {case}", None, None).astype(np.float32)
            elif target.shapes:
                width = len(OBJECT) + len(_GEOMETRY[target.regions])
                array = self.checked(values, f"{target.regions} for {case}", None, width).astype(float)
                self._check_classes(array[:, 0], classes, case)
            else:
                array = self.checked(values, f"a mask for {case}", *split.images.space_of(row))
                self._check_classes(array, classes + 1, case)
                array = array.astype(np.uint8)
            regions.append(packed(array))
        return lazy(regions)

    def _check_classes(self, indices: np.ndarray, count: int, case: object) -> None:
        if not np.isin(indices, np.arange(count)).all():
            raise self.fault(f"returned other classes for {case} than the whole numbers from 0 to {count - 1}")

    def _check_task(self, dataset: Dataset) -> None:
        if self.method.tasks is not None and dataset.task not in self.method.tasks:
            raise self.fault(f"predicts {listing(self.method.tasks)}, and the task of {dataset.name} is {dataset.task}")

    def _completed(self, plan: Plan, params: Parameters, dataset: Dataset) -> Plan:
        if not isinstance(plan, Plan):
            raise self.fault(f"returned a {type(plan).__name__} from configure. Return a Plan")
        if plan.framework == Plan.framework:
            require_cpu(params, f"The method {self.name}, whose plan names no framework,")
        # It can read any parameter, so all are in the key, whatever its own plan says.
        given = super().configure(params, dataset)
        settings = given.settings | plan.settings | {"method": self.name, "source": self.source}
        overrides = given.overrides | plan.overrides if params.checkpoint is None else {}
        self._check_json(settings, "settings")
        return replace(plan, settings=settings, overrides=overrides, network=self.name, model=self.name)

    def _check_json(self, values: dict[str, Any], what: str) -> None:
        try:
            json.dumps(values, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise self.fault(f"has {what} that JSON cannot hold ({error}). Give plain numbers, text or lists") from None

    def fault(self, text: str) -> MedbenchError:
        if self.submitted:
            return MedbenchError(f"The submission {text.replace('returned', 'has', 1)}.")
        return MedbenchError(f"The method {self.name} {text}.")

    def _blamed(self) -> AbstractContextManager[None]:
        return blamed_on(self.reference, advice="Correct it, and run it again.")


def _without_answers(context: Context) -> Context:
    """Return the context with a dataset that holds no answers."""
    splits = {
        name: replace(split, labels=None, truth=None, texts=None) for name, split in context.dataset.splits.items()
    }
    return replace(context, dataset=replace(context.dataset, splits=splits))

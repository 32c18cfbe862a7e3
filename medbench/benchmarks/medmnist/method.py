"""MedMNIST's methods: the logistic baseline, and a classifier by our recipe or by the paper's."""

from dataclasses import replace

from medbench.benchmarks.medmnist.parameters import MedMNISTParameters
from medbench.core.method import Method, Plan
from medbench.data.cases import Dataset, Split
from medbench.methods.backbone import or_backbone
from medbench.methods.classifier import Classifier
from medbench.methods.logistic import Logistic
from medbench.models import catalog
from medbench.training.augmentation import Augmentation
from medbench.training.checkpoint import find_metadata
from medbench.training.preprocessing import Preprocessing
from medbench.training.recipe import Recipe

_PAPER = Recipe(epochs=100, lr=1e-3, batch_size=128, schedule="steps")
PAPER_RECIPES = {2: _PAPER, 3: replace(_PAPER, batch_size=32)}  # by the number of spatial dimensions
_SHAPE_SETS = ("adrenalmnist3d", "vesselmnist3d")  # for which the paper's recipe includes shape_transform
_TRAINING_PARAMETERS = (*Method.training_parameters, "shape_transform")


def method_for(params: MedMNISTParameters) -> Method:
    model = find_metadata(params.checkpoint).model if params.checkpoint and params.model == "auto" else params.model
    if model.lower() == Baseline.name:
        return or_backbone(params, Baseline())
    return or_backbone(params, PaperClassifier() if params.recipe == "paper" else FastClassifier())


class Baseline(Logistic):
    training_parameters = _TRAINING_PARAMETERS


class FastClassifier(Classifier):
    choices = (Baseline.name, *catalog.CLASSIFIERS)
    training_parameters = _TRAINING_PARAMETERS

    def fades(self, params: MedMNISTParameters) -> bool:
        return params.shape_transform

    def configure(self, params: MedMNISTParameters, dataset: Dataset) -> Plan:
        plan = super().configure(params, dataset)
        plan.settings |= {"recipe": params.recipe, "shape_transform": params.shape_transform}
        if params.shape_transform:
            plan.overrides["shape_transform"] = True
        return plan


class PaperClassifier(FastClassifier):
    default_network = "resnet18"

    def recipe(self, dataset: Dataset) -> Recipe:
        return PAPER_RECIPES[len(dataset.shape) - 1]

    def preprocessing(self, train: Split, network: str) -> Preprocessing:
        mean, std = (0.5, 0.5) if len(train.images.shape) == 3 else (0.0, 1.0)
        return super().preprocessing(train, network).model_copy(update={"channels": 3, "mean": mean, "std": std})

    def augmentation(self, train: Split, classes: int) -> Augmentation:
        return Augmentation()

    def configure(self, params: MedMNISTParameters, dataset: Dataset) -> Plan:
        plan = super().configure(params, dataset)
        if dataset.name in _SHAPE_SETS:
            plan.overrides.pop("shape_transform", None)
        if plan.network not in catalog.RESNETS:
            plan.overrides["model"] = plan.network
        if set(dataset.shape[:-1]) != {28}:
            plan.overrides["size"] = dataset.shape[0]
        return plan

"""OpenMedIA's methods: a small ResNet for classification, and dense prediction for every other task."""

from medbench.benchmarks.openmedia.parameters import OpenMedIAParameters
from medbench.core.method import Method, Plan
from medbench.data.cases import Dataset
from medbench.methods.backbone import or_backbone
from medbench.methods.classifier import Classifier
from medbench.methods.dense import DensePrediction
from medbench.methods.dense_recipes import within_views
from medbench.targets import target_of
from medbench.training.recipe import Recipe

_VIEWS = {2: 150_000, 3: 15_000}  # the most cases that a classifier is shown, by the number of spatial dimensions


def method_for(params: OpenMedIAParameters) -> Method:
    if target_of(params.task).regions:
        return or_backbone(params, DensePrediction(params.size, params.patch, params.spacing), classifies=False)
    return or_backbone(params, ResNetClassifier())


class ResNetClassifier(Classifier):
    default_network = "resnet"

    def recipe(self, dataset: Dataset) -> Recipe:
        return within_views(super().recipe(dataset), _VIEWS[len(dataset.shape) - 1], len(dataset.splits["train"]))

    def configure(self, params: OpenMedIAParameters, dataset: Dataset) -> Plan:
        plan = super().configure(params, dataset)
        plan.settings["size"] = params.size or 0
        return plan

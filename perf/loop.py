"""Our training loop against a bare native one, on the same network, batch size and cases.

The bare loop gets its inputs ready as float32 and does one forward pass over the validation split per epoch. Ours
also augments, normalises, schedules the rate, computes the AUC, keeps the best weights and saves its progress.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from medbench import Run, settings
from medbench.backends import NAMES, open_backend
from medbench.data.predictions import Predicted
from medbench.methods.classifier import Classifier
from medbench.models.catalog import build
from medbench.training.checkpoint import CheckpointMetadata
from medbench.training.classifier import predict, train_classifier
from medbench.training.loop import Training

PARTS = NAMES
TARGET = "Training speed in cases per second, median of alternating repeats. Target: ours / bare is 0.9 or more."
EPOCHS = {"phantom": 40, "phantom-3d": 3}
REPEATS = 5
Native = tuple[Callable[[np.ndarray, np.ndarray], object], Callable[[np.ndarray], object]]


def measure(backend: str) -> list[dict[str, object]]:
    return [_compare(backend, dataset) for dataset in EPOCHS]


def _compare(name: str, dataset_name: str) -> dict[str, object]:
    dataset = Run(dataset=dataset_name).dataset
    train, val = dataset.splits["train"], dataset.splits["val"]
    recipe = replace(Classifier().recipe(dataset), epochs=EPOCHS[dataset_name])
    preprocessing = Classifier().preprocessing(train, "convnet")
    augmentation = Classifier().augmentation(train, 2)
    origin = {"recipe": "fast", "trained_on": dataset.name, "synthetic": True, "reduced": True}
    metadata = CheckpointMetadata(
        model="convnet", task="binary", classes=dataset.classes, preprocessing=preprocessing, **origin
    )
    backend = open_backend(name, "cpu", settings.default_threads())
    cases = recipe.epochs * recipe.steps_per_epoch(len(train)) * recipe.batch_size

    def ours() -> float:
        network = build(backend, "convnet", preprocessing.shape, 2, seed=0)
        resume_file = settings.runs_folder() / "resume"
        started = time.perf_counter() - backend.compile_seconds
        predictor = backend.predictor(network)
        train_classifier(
            Training(backend, recipe, 0, resume_file),
            network,
            dataset,
            train,
            inputs=lambda rows, rng: preprocessing(augmentation(train.images[rows], rng)),
            predict_val=lambda: Predicted.of(val, predict(predictor, metadata, val.images)),
        )
        seconds = time.perf_counter() - backend.compile_seconds - started
        resume_file.unlink(missing_ok=True)
        return cases / seconds

    inputs, held_out = preprocessing(train.images[:]), preprocessing(val.images[:])
    labels = train.multi_hot(2).argmax(axis=1)
    native = {"pytorch": _pytorch, "mindspore": _mindspore}[name]
    step, forward = native(build(backend, "convnet", preprocessing.shape, 2, seed=0))

    def bare() -> float:
        rng = np.random.default_rng(0)
        started = time.perf_counter()
        for _ in range(recipe.epochs):
            for rows in rng.permutation(len(train)).reshape(-1, recipe.batch_size):
                step(inputs[rows], labels[rows])
            for batch in np.split(held_out, 3 if held_out.ndim == 5 else 1):
                forward(batch)
        return cases / (time.perf_counter() - started)

    # The first pair warms up, and compiles the bare loop.
    pairs = [(ours(), bare()) for _ in range(1 + REPEATS)][1:]
    ratio = statistics.median(mine / theirs for mine, theirs in pairs)
    speeds = dict(zip(("ours", "bare"), map(statistics.median, zip(*pairs, strict=True)), strict=True))
    return {"backend": name, "dataset": f"{dataset_name} (synthetic)", **speeds, "ratio": ratio, "met": ratio >= 0.9}


def _pytorch(network: Any) -> Native:
    import torch

    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def step(inputs: np.ndarray, labels: np.ndarray) -> None:
        if not network.training:
            network.train()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(torch.from_numpy(inputs)), torch.from_numpy(labels)).backward()
        optimizer.step()

    return step, torch.no_grad()(lambda inputs: network.eval()(torch.from_numpy(inputs)))


def _mindspore(network: Any) -> Native:
    import mindspore as ms
    from mindspore import nn

    ms.set_context(mode=ms.GRAPH_MODE)

    with_loss = nn.WithLossCell(network, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    cell = nn.TrainOneStepCell(with_loss, nn.AdamWeightDecay(network.trainable_params(), weight_decay=0.01))

    def step(inputs: np.ndarray, labels: np.ndarray) -> None:
        if not network.training:
            cell.set_train()
        cell(ms.Tensor.from_numpy(inputs), ms.Tensor.from_numpy(labels.astype(np.int32))).asnumpy()

    return step, lambda inputs: network.set_train(False)(ms.Tensor.from_numpy(inputs)).asnumpy()

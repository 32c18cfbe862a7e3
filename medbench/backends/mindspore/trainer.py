"""MindSpore's training step, with optimisers that follow PyTorch's."""

import math
from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.backends.compact import Input
from medbench.backends.mindspore.graph import Graph
from medbench.backends.mindspore.weights import parameters_of, to_array


class _Step(nn.Cell):
    """A subclass has a copy of the weights under each name in `moments`, and the rule that updates one weight."""

    moments: tuple[str, ...]

    def __init__(self, objective: Network, optimizer_config: base.OptimizerConfig) -> None:
        super().__init__(auto_prefix=False)
        self.objective, self.clip = objective, optimizer_config.clip or 0.0
        self.trained = ms.ParameterTuple(objective.trainable_params())
        names = {id(parameter): name for name, parameter in parameters_of(objective).items()}
        self.shares = tuple(optimizer_config.share_of_rate(names.get(id(parameter), "")) for parameter in self.trained)
        for name in self.moments:
            setattr(self, name, self.trained.clone(name, init="zeros"))
        self.differentiate = ms.value_and_grad(objective, None, self.trained)
        self.beta1, self.beta2 = (ms.Tensor(beta, ms.float32) for beta in base.ADAM_BETAS)

    def construct(self, scalars: ms.Tensor, *batch: ms.Tensor) -> ms.Tensor:
        lr, epsilon, decay = ops.unbind(scalars)
        loss, gradients = self.differentiate(*batch)
        if self.clip:
            norm = ops.addn([gradient.square().sum() for gradient in gradients]).sqrt()
            scale = ops.minimum(self.clip / (norm + base.CLIP_EPSILON), 1.0)
            gradients = [gradient * scale for gradient in gradients]
        self.update(gradients, lr, epsilon, decay)
        return loss

    def update(self, gradients: Sequence[ms.Tensor], lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> bool:
        for i in range(len(self.trained)):
            self.descend(i, gradients[i], lr if self.shares[i] == 1 else lr * self.shares[i], epsilon, decay)
        return True

    def kept(self) -> dict[str, ms.Parameter]:
        """Return the optimiser's state."""
        return {f"{name}.{index}": each for name in self.moments for index, each in enumerate(getattr(self, name))}


class _AdamW(_Step):
    moments = ("first", "second")

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        moments = self.first[i], self.second[i]
        return ops.AdamWeightDecay()(self.trained[i], *moments, lr, self.beta1, self.beta2, epsilon, decay, gradient)


class _AMSGrad(_Step):
    moments = ("first", "second", "highest")

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        gradient = gradient + decay * self.trained[i]
        first = self.beta1 * self.first[i] + (1 - self.beta1) * gradient
        second = self.beta2 * self.second[i] + (1 - self.beta2) * gradient.square()
        highest = ops.maximum(self.highest[i], second)
        ops.assign(self.first[i], first)
        ops.assign(self.second[i], second)
        ops.assign(self.highest[i], highest)
        return ops.assign_sub(self.trained[i], lr * first / (highest.sqrt() + epsilon))


class _SGD(_Step):
    moments = ("velocity",)

    def descend(self, i: int, gradient: ms.Tensor, lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> ms.Tensor:
        velocity = base.SGD_MOMENTUM * self.velocity[i] + gradient + decay * self.trained[i]
        ops.assign(self.velocity[i], velocity)
        return ops.assign_sub(self.trained[i], lr * velocity)


class _Own(_Step):
    """Steps with a user's optimisers. A rate that they schedule themselves is left to them."""

    moments = ()

    def __init__(self, objective: Network, config: base.OptimizerConfig) -> None:
        super().__init__(objective, config)
        assert config.own is not None
        place_of, optimizers = {id(weight): at for at, weight in enumerate(self.trained)}, []
        for share in sorted(set(self.shares)):
            weights = [weight for weight, own in zip(self.trained, self.shares, strict=True) if own == share]
            optimizers.append(made := config.own(weights, config.lr * share))
            if not isinstance(made, nn.Cell) or not hasattr(made, "parameters"):
                raise TypeError(f"it returned a {type(made).__name__}, and not a mindspore.nn.Optimizer")
        self.optimizers = nn.CellList(optimizers, auto_prefix=False)
        self.places = tuple(tuple(place_of[id(weight)] for weight in each.parameters) for each in optimizers)
        # Graph mode needs unique names, and each optimiser uses the same.
        for name, parameter in self.kept().items():
            parameter.name = f"{name}.{parameter.name}"
        rates = [each for each in self.kept().values() if "learning_rate" in each.name and not each.shape]
        self.rates, self.rate_shares = ms.ParameterTuple(rates), tuple(float(each) / config.lr for each in rates)

    def update(self, gradients: Sequence[ms.Tensor], lr: ms.Tensor, epsilon: ms.Tensor, decay: ms.Tensor) -> bool:
        for i in range(len(self.rates)):
            ops.assign(self.rates[i], lr * self.rate_shares[i])
        for i in range(len(self.places)):
            self.optimizers[i](tuple([gradients[at] for at in self.places[i]]))
        return True

    def kept(self) -> dict[str, ms.Parameter]:
        trained = set(map(id, self.trained))
        own = (each for optimizer in self.optimizers for each in optimizer.get_parameters() if id(each) not in trained)
        return {f"own.{index}": parameter for index, parameter in enumerate(own)}


_STEPS = {"own": _Own, "adamw": _AdamW, "amsgrad": _AMSGrad, "sgd": _SGD}


class Trainer:
    def __init__(
        self, backend: base.Backend, objective: Network, weight_decay: float, optimizer_config: base.OptimizerConfig
    ) -> None:
        self.optimizer = "own" if optimizer_config.own else optimizer_config.optimizer
        cell = _STEPS[self.optimizer](objective, optimizer_config)
        self.graph, self.moments = Graph(backend, cell, training=True), cell.kept()
        self.weight_decay, self.steps = weight_decay, 0

    def step(self, batch: Sequence[Input], lr: float) -> ms.Tensor:
        self.steps += 1
        # The fused kernel has no bias correction, so that is folded into its rate, epsilon and decay.
        first, second = (1 - beta**self.steps for beta in base.ADAM_BETAS)
        gain = 1.0 if self.optimizer in ("sgd", "own") else math.sqrt(second) / first
        decay = self.weight_decay / gain if self.optimizer == "adamw" else self.weight_decay
        scalars = (lr * gain, base.ADAM_EPSILON * math.sqrt(second), decay)
        return self.graph(np.array(scalars, np.float32), *batch)

    def state(self) -> Weights:
        return {name: to_array(moment) for name, moment in self.moments.items()}

    def restore(self, state: Weights, steps: int) -> None:
        for name, moment in self.moments.items():
            moment.set_data(ms.Tensor(state[name]))
        self.steps = steps

"""MindSpore's training step, with optimisers that follow PyTorch's."""

import math
from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from medbench.backends import base
from medbench.backends.base import Network, Weights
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
        for i in range(len(self.trained)):
            self.descend(i, gradients[i], lr if self.shares[i] == 1 else lr * self.shares[i], epsilon, decay)
        return loss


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


_STEPS = {"adamw": _AdamW, "amsgrad": _AMSGrad, "sgd": _SGD}


class Trainer:
    def __init__(
        self, backend: base.Backend, objective: Network, weight_decay: float, optimizer_config: base.OptimizerConfig
    ) -> None:
        cell = _STEPS[optimizer_config.optimizer](objective, optimizer_config)
        self.graph = Graph(backend, cell, training=True)
        self.weight_decay, self.optimizer, self.steps = weight_decay, optimizer_config.optimizer, 0
        self.moments = {
            f"{name}.{index}": moment for name in cell.moments for index, moment in enumerate(getattr(cell, name))
        }

    def step(self, batch: Sequence[np.ndarray], lr: float) -> float:
        self.steps += 1
        # The fused kernel has no bias correction, so that is folded into its rate, epsilon and decay.
        first, second = (1 - beta**self.steps for beta in base.ADAM_BETAS)
        gain = 1.0 if self.optimizer == "sgd" else math.sqrt(second) / first
        decay = self.weight_decay / gain if self.optimizer == "adamw" else self.weight_decay
        scalars = (lr * gain, base.ADAM_EPSILON * math.sqrt(second), decay)
        return float(self.graph(np.array(scalars, np.float32), *batch).asnumpy())

    def state(self) -> Weights:
        return {name: to_array(moment) for name, moment in self.moments.items()}

    def restore(self, state: Weights, steps: int) -> None:
        for name, moment in self.moments.items():
            moment.set_data(ms.Tensor(state[name]))
        self.steps = steps

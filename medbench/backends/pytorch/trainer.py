"""PyTorch's training step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.backends.pytorch.devices import generator_of, to_array

_MOMENTS = {"first": "exp_avg", "second": "exp_avg_sq", "highest": "max_exp_avg_sq", "velocity": "momentum_buffer"}


def _optimizer(groups: list[dict[str, Any]], weight_decay: float, kind: str, fused: bool) -> torch.optim.Optimizer:
    if kind == "sgd":
        return torch.optim.SGD(groups, momentum=base.SGD_MOMENTUM, weight_decay=weight_decay)
    options = {"betas": base.ADAM_BETAS, "eps": base.ADAM_EPSILON, "weight_decay": weight_decay, "fused": fused}
    return (
        torch.optim.AdamW(groups, **options) if kind == "adamw" else torch.optim.Adam(groups, amsgrad=True, **options)
    )


def start_training(network: Network) -> Network:
    """Put it in training mode, but for the layers that are held."""
    network.train()
    for layer in network.modules():
        # cuDNN passes no gradient back through a recurrent layer in evaluation mode.
        if getattr(layer, base.HELD, False) and not isinstance(layer, nn.RNNBase):
            layer.training = False
    return network


class Trainer:
    def __init__(
        self, objective: Network, weight_decay: float, optimizer_config: base.OptimizerConfig, target: torch.device
    ) -> None:
        self.objective, self.target, self.clip = objective, target, optimizer_config.clip
        named = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}
        self.parameters = list(named.values())
        groups = [
            {"params": [named[name] for name in named if optimizer_config.share_of_rate(name) == share], "share": share}
            for share in sorted(set(map(optimizer_config.share_of_rate, named)))
        ]
        self.optimizer = _optimizer(groups, weight_decay, optimizer_config.optimizer, fused=target.type != "npu")
        self.generator = generator_of(target)
        start_training(objective)
        self.switched = [layer for layer in (objective, *objective.children()) if layer.training]

    def step(self, batch: Sequence[np.ndarray], lr: float) -> float:
        if not all(layer.training for layer in self.switched):
            start_training(self.objective)
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["share"]
        self.optimizer.zero_grad()
        loss = self.objective(*(torch.from_numpy(array).to(self.target) for array in batch))
        loss.backward()
        if self.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.optimizer.step()
        return loss.item()

    def state(self) -> Weights:
        moments = {
            f"{ours}.{index}": to_array(self.optimizer.state[parameter][theirs])
            for index, parameter in enumerate(self.parameters)
            for ours, theirs in _MOMENTS.items()
            if theirs in self.optimizer.state.get(parameter, ())
        }
        return {**moments, "generator": to_array(self.generator.get_rng_state())}

    def restore(self, state: Weights, steps: int) -> None:
        for index, parameter in enumerate(self.parameters):
            if kept := {ours: theirs for ours, theirs in _MOMENTS.items() if f"{ours}.{index}" in state}:
                # The fused step needs each moment in its parameter's memory layout.
                self.optimizer.state[parameter] = {
                    theirs: torch.empty_like(parameter).copy_(torch.tensor(state[f"{ours}.{index}"]))
                    for ours, theirs in kept.items()
                } | {"step": torch.tensor(float(steps), device=self.target)}
        self.generator.set_rng_state(torch.tensor(state["generator"]))

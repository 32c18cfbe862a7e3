"""PyTorch's training step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from medbench.backends import base
from medbench.backends.base import Network, Weights
from medbench.backends.compact import Input
from medbench.backends.pytorch.devices import computing_in, generator_of, to_array, to_tensor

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
        self,
        objective: Network,
        weight_decay: float,
        optimizer_config: base.OptimizerConfig,
        target: torch.device,
        precision: str,
    ) -> None:
        self.objective, self.target, self.precision, self.clip = objective, target, precision, optimizer_config.clip
        named = {name: parameter for name, parameter in objective.named_parameters() if parameter.requires_grad}
        self.parameters = list(named.values())
        groups = [
            {"params": [named[name] for name in named if optimizer_config.share_of_rate(name) == share], "share": share}
            for share in sorted(set(map(optimizer_config.share_of_rate, named)))
        ]
        self.optimizers = self._optimizers(groups, weight_decay, optimizer_config)
        self.generator = generator_of(target)
        start_training(objective)
        self.switched = [layer for layer in (objective, *objective.children()) if layer.training]

    def _optimizers(self, groups: list[dict[str, Any]], weight_decay: float, config: base.OptimizerConfig) -> list[Any]:
        self.optimizer = _optimizer(groups, weight_decay, config.optimizer, fused=self.target.type != "npu")
        return [self.optimizer]

    def step(self, batch: Sequence[Input], lr: float) -> torch.Tensor:
        if not all(layer.training for layer in self.switched):
            start_training(self.objective)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr * group["share"]
            optimizer.zero_grad()
        inputs = [to_tensor(array, self.target) for array in batch]
        with computing_in(self.precision, self.target):
            loss = self.objective(*inputs)
        loss.backward()
        if self.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.detach()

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


class OwnTrainer(Trainer):
    """Steps with a user's optimisers. Their state is kept as far as it is tensors and numbers."""

    def _optimizers(self, groups: list[dict[str, Any]], weight_decay: float, config: base.OptimizerConfig) -> list[Any]:
        assert config.own is not None
        optimizers = [config.own(group["params"], config.lr * group["share"]) for group in groups]
        for optimizer in optimizers:
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise TypeError(f"it returned a {type(optimizer).__name__}, and not a torch.optim.Optimizer")
            for group in optimizer.param_groups:
                group["share"] = float(group["lr"]) / config.lr
        return optimizers

    def state(self) -> Weights:
        arrays = {"generator": to_array(self.generator.get_rng_state())}
        for at, optimizer in enumerate(self.optimizers):
            kept = optimizer.state_dict()
            for part, entries in (("state", kept["state"].items()), ("param_groups", enumerate(kept["param_groups"]))):
                for index, name, value in ((index, *item) for index, values in entries for item in values.items()):
                    if isinstance(value, torch.Tensor):
                        arrays[f"{at}.{part}.{index}.tensor.{name}"] = to_array(value)
                    elif isinstance(value, int | float):
                        arrays[f"{at}.{part}.{index}.number.{name}"] = np.array(value)
        return arrays

    def restore(self, state: Weights, steps: int) -> None:
        kept = [optimizer.state_dict() | {"state": defaultdict(dict)} for optimizer in self.optimizers]
        for key in set(state) - {"generator"}:
            at, part, index, kind, name = key.split(".", 4)
            kept[int(at)][part][int(index)][name] = torch.tensor(state[key]) if kind == "tensor" else state[key].item()
        for optimizer, own in zip(self.optimizers, kept, strict=True):
            optimizer.load_state_dict(own)
            for parameter, values in optimizer.state.items():
                for name in [name for name in values if getattr(values[name], "shape", ()) == parameter.shape != ()]:
                    values[name] = torch.empty_like(parameter, dtype=values[name].dtype).copy_(values[name])
        self.generator.set_rng_state(torch.tensor(state["generator"]))

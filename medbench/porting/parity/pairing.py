"""Which layer of a port stands for which layer of the original."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from medbench.backends.base import Call, Weights

STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Pairing:
    """`layers` maps PyTorch's paths to MindSpore's. `by_order` says that their names could not be used."""

    layers: dict[str, str]
    by_order: bool = False

    @classmethod
    def of(cls, calls: Sequence[list[Call]], weights: Sequence[Weights]) -> "Pairing":
        """By name if the layers with weights are named alike or differ in number, and else by order of execution."""
        orders = [list(dict.fromkeys(call.path for call in side)) for side in calls]
        owners = [dict.fromkeys(layer_of(name) for name in side) for side in weights]
        if owners[0].keys() == owners[1].keys() or len(owners[0]) != len(owners[1]):
            return cls({path: path for path in [*orders[0], *owners[0]]})
        # Layers that did not run, as after a failure, follow in the order of their definition.
        weighted = [
            list(dict.fromkeys([*(path for path in order if path in owned), *owned]))
            for order, owned in zip(orders, owners, strict=True)
        ]
        layers = dict(zip(*weighted, strict=True))
        gaps = [dict(_between(side, set(owned))) for side, owned in zip(calls, owners, strict=True)]
        layers |= {path: gaps[1][place] for place, path in gaps[0].items() if place in gaps[1] and path not in layers}
        return cls(layers, by_order=True)

    def weight(self, name: str) -> str:
        layer = layer_of(name)
        return ".".join(filter(None, [self.layers.get(layer, layer), name.rpartition(".")[2]]))

    def calls(self, first: list[Call], second: list[Call]) -> list[tuple[Call, Call]]:
        """A layer that runs several times is paired run by run, if it does so equally often on both sides."""
        runs: list[dict[str, list[Call]]] = [{}, {}]
        for side, calls in zip(runs, (first, second), strict=True):
            for call in calls:
                side.setdefault(call.path, []).append(call)
        pairs = {
            id(ours): (ours, theirs)
            for path, own in runs[0].items()
            if len(other := runs[1].get(self.layers.get(path, ""), [])) == len(own)
            for ours, theirs in zip(own, other, strict=True)
        }
        return [pairs[id(call)] for call in first if id(call) in pairs]

    def carry(
        self, weights: Weights, template: Weights, trained: Sequence[set[str]]
    ) -> tuple[Weights, list[tuple[str, str]]]:
        """Return the port's `template` with every weight that fits put in, and each misfit's layer and description.

        `trained` names each side's trainable weights. A constant needs no counterpart: the outputs show if it is right.
        """
        carried, faults = dict(template), []
        for name, array in weights.items():
            target, (layer, _, role) = self.weight(name), name.rpartition(".")
            if target not in template:
                if name in trained[0] or role in STATISTICS:
                    faults.append((layer, f"MindSpore's layer has no {role}"))
            elif template[target].squeeze().shape != array.squeeze().shape:
                faults.append(
                    (layer, f"its {role} is {array.shape} in PyTorch and {template[target].shape} in MindSpore")
                )
            else:
                carried[target] = array.reshape(template[target].shape)
                if (name in trained[0]) != (target in trained[1]):
                    faults.append(
                        (layer, f"its {role} is trained only in {'PyTorch' if name in trained[0] else 'MindSpore'}")
                    )
        originals = {port: path for path, port in self.layers.items()}
        for name in sorted(trained[1] - set(map(self.weight, weights))):
            layer, _, role = name.rpartition(".")
            faults.append((originals.get(layer, layer), f"PyTorch's layer has no {role}"))
        return carried, faults


def layer_of(weight: str) -> str:
    return weight.rpartition(".")[0]


def _between(calls: list[Call], weighted: set[str]) -> Iterator[tuple[tuple[int, str], str]]:
    """Yield each layer without weights, under its kind and the number of layers with weights that ran before it."""
    passed = 0
    for call in calls:
        if call.path in weighted:
            passed += 1
        else:
            yield (passed, call.kind), call.path

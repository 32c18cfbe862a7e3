"""Keeping the frozen parts of a user's network as they are while the rest trains.

Leaving their weights out of the optimiser is not enough: in training mode, batch normalisation still rewrites its
statistics. So these parts are held in evaluation mode.
"""

from collections.abc import Callable, Collection, Sequence

from medbench.backends.base import HELD, Backend, Network
from medbench.backends.compact import Input
from medbench.errors import MedbenchError


def hold_frozen(backend: Backend, network: Network) -> None:
    """Mark the layers to hold. Call it on a factory's network before anything changes the layers' modes.

    Evaluation mode alone freezes nothing, since MindSpore's cells and a hub's models start in it. A normalisation that
    is in that mode while the layers beside it train was singled out, and does keep its statistics.
    """
    layers, frozen = backend.sublayers(network), _frozen(backend, network)
    resting = {path: layer for path, layer in layers.items() if not layer.training}
    others = [
        path for path, layer in resting.items() if backend.learnable(layer) and not backend.keeps_statistics(layer)
    ]
    blocks_at_rest = {*resting, *map(_parent, others)}
    for path, layer in layers.items():
        singled_out = path in resting and backend.keeps_statistics(layer) and _parent(path) not in blocks_at_rest
        setattr(layer, HELD, frozen[path] or singled_out)


def freeze(backend: Backend, network: Network) -> None:
    """Keep its weights and statistics from changing in any training that starts afterwards. Its dropout goes on."""
    backend.freeze(network)
    for layer in filter(backend.keeps_statistics, backend.sublayers(network).values()):
        setattr(layer, HELD, True)


def hold_cut_off(backend: Backend, objective: Network, batch: Callable[[], Sequence[Input]]) -> None:
    """Also hold the parts that a user's network runs without gradients, as under `no_grad` or `stop_gradient`."""
    own = {path: layer for path, layer in backend.sublayers(objective).items() if hasattr(layer, HELD)}
    if not backend.trainable(objective):
        raise MedbenchError("Every weight of the network is frozen, so there is nothing to train. Unfreeze its head.")
    if own:
        frozen = _frozen(backend, objective, backend.cut_off(objective, batch()))
        for path in filter(frozen.get, own):
            setattr(own[path], HELD, True)


def _frozen(backend: Backend, network: Network, cut_off: Collection[int] = ()) -> dict[str, bool]:
    """Tell whether no weight in each layer learns. One that has no weights goes with the layer around it."""
    frozen: dict[str, bool] = {}
    for path, layer in backend.sublayers(network).items():
        if weights := backend.learnable(layer):
            frozen[path] = all(not weight.requires_grad or id(weight) in cut_off for weight in weights)
        else:
            frozen[path] = frozen.get(_parent(path), False)
    return frozen


def _parent(path: str) -> str:
    return path.rpartition(".")[0]

"""The network that a checkpoint's card describes."""

from medbench.backends.base import Backend, Network
from medbench.data.cases import REGION_TASKS
from medbench.models import catalog, custom
from medbench.training.checkpoint import Card
from medbench.training.dense import method_for


def output_count(card: Card) -> int:
    return method_for(card).outputs if card.task in REGION_TASKS else len(card.classes)


def network_for(backend: Backend, card: Card, model: str, seed: int = 0) -> Network:
    """With fresh weights. `model` counts only if it names a user's factory, which a card is never trusted to do."""
    shape, outputs = card.preprocessing.shape, output_count(card)
    if custom.is_custom(model):
        return custom.build_custom(backend, model, shape, outputs, seed, grid=card.task in REGION_TASKS)
    return catalog.build(backend, card.model, shape, outputs, seed)

"""R2Gen's attention, norms and relational memory (Chen et al., 2020). Tokens are (batch, tokens, width)."""

from typing import Any

import numpy as np

from medbench.backends.base import Layers, Network

_NORM_EPSILON = 1e-6
_LEAST_VARIANCE = 1e-24  # keeps the root's gradient finite for a constant token


def split_attention(layers: Layers, width: int, heads: int, dropout: float) -> Network:
    """Attention that is handed its keys and values, so that they can be another sequence's, or kept between words."""

    class SplitAttention(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value, self.out = (layers.linear(width, width) for _ in range(4))
            self.softmax, self.drop = layers.softmax(), layers.dropout(dropout)
            self.heads, self.depth, self.scale = heads, width // heads, (width // heads) ** -0.5

        def forward(self, x: Any, keys: Any, values: Any, mask: Any = None) -> Any:
            """`mask` is added to the scores. Rows of `x` that share keys lie next to each other."""
            by_head = (keys.shape[0], -1, self.heads, self.depth)
            query = self.query(x).reshape(by_head).permute(0, 2, 1, 3)
            scores = query.matmul(keys.reshape(by_head).permute(0, 2, 3, 1)) * self.scale
            if mask is not None:
                scores = scores + mask
            mixed = self.drop(self.softmax(scores)).matmul(values.reshape(by_head).permute(0, 2, 1, 3))
            return self.out(mixed.permute(0, 2, 1, 3).reshape(x.shape))

    return SplitAttention()


def mlp(layers: Layers, inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> Network:
    return layers.sequence(
        [layers.linear(inputs, hidden), layers.relu(), layers.dropout(dropout), layers.linear(hidden, outputs)]
    )


def norm(layers: Layers, width: int) -> Network:
    """Divides by the unbiased standard deviation plus epsilon, unlike the frameworks' own layer norms."""

    class Norm(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.gain, self.shift = layers.offset((width,)), layers.offset((width,))
            self.share = 1 / (width - 1)

        def forward(self, x: Any, more_gain: Any = 0.0, more_shift: Any = 0.0) -> Any:
            centred = x - x.mean(-1, True)
            deviation = ((centred * centred).sum(-1, True) * self.share + _LEAST_VARIANCE).sqrt()
            return centred / (deviation + _NORM_EPSILON) * self.gain(more_gain) + self.shift(more_shift)

    return Norm()


def conditioned_norm(layers: Layers, width: int, slots: int) -> Network:
    """Return a norm whose gain and shift depend on each word's flattened memory."""

    class ConditionedNorm(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norm = norm(layers, width)
            self.to_gain, self.to_shift = (mlp(layers, slots * width, width, width) for _ in range(2))

        def forward(self, x: Any, memory: Any) -> Any:
            return self.norm(x, self.to_gain(memory), self.to_shift(memory))

    return ConditionedNorm()


def first_memory(width: int, slots: int) -> np.ndarray:
    return np.eye(slots, width, dtype=np.float32)


def relational_memory(layers: Layers, width: int, heads: int, slots: int, dropout: float) -> Network:
    """Takes a memory (batch, slots, width) and words, and gives the flattened memory after each word."""

    class RelationalMemory(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.attend = split_attention(layers, width, heads, dropout)
            self.mlp, self.relu = mlp(layers, width, width, width), layers.relu()
            self.word_gates, self.memory_gates = (layers.linear(width, 2 * width) for _ in range(2))
            self.join, self.width = layers.join(1), width

        def forward(self, memory: Any, words: Any) -> Any:
            pieces = words.unsqueeze(2).unbind(1)
            gates = self.word_gates(words).unsqueeze(2).unbind(1)
            after = []
            # MindSpore unrolls this. A loop on a tensor compiles sooner, but then takes three times as long a step.
            for at in range(words.shape[1]):
                memory = self.advance(memory, pieces[at], gates[at])
                after.append(memory)
            return self.join(*after).reshape((words.shape[0], words.shape[1], -1))

        def advance(self, memory: Any, word: Any, word_gates: Any) -> Any:
            both = self.join(memory, word)
            proposal = memory + self.attend(memory, self.attend.key(both), self.attend.value(both))
            proposal = proposal + self.relu(self.mlp(proposal))
            admit, keep = (word_gates + self.memory_gates(memory.tanh())).sigmoid().split(self.width, -1)
            return admit * proposal.tanh() + keep * memory

    return RelationalMemory()

"""A tower's design, from the shapes in a checkpoint.

Sizes are put to a vote and depths are held to the published ones, so that a faulty file is measured against the
network that it should have been, and the weights that are named are the faulty ones.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from medbench.backends.base import LAYER_NORM_EPSILON
from medbench.models.pretrained.designs import Head, ImageDesign, ResNet, Swin, TextDesign, ViT
from medbench.models.pretrained.mappings import ImagePart, Part, TextPart
from medbench.models.pretrained.naming import Layout, head_naming
from medbench.models.pretrained.outline import Shape, Shapes

_MOST_BLOCKS, _STAGES, _BASE_WIDTH, _HEAD_WIDTH = 40, 4, 768, 64
_RESNETS = {False: ((2, 2, 2, 2), (3, 4, 6, 3)), True: ((3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3))}
_SWINS = ((2, 2, 6, 2), (2, 2, 18, 2))
_DEPTH_AT_WIDTH, _HEADS_AT_WIDTH = {192: 12, 384: 12, 768: 12, 1024: 24, 1280: 32}, {1280: 16}
_TRANSFORMERS_EPSILON, _TORCH_EPSILON = 1e-12, 1e-5
_GLORIA_TEXT: dict[str, Any] = {"last_n_layers": 4, "aggregate_method": "sum", "agg_tokens": True, "norm": False}
_BLOCK = ("attend.0.weight", "mlp.0.weight", "mlp.1.weight", "mlp.3.weight")


@dataclass(frozen=True)
class View:
    """A checkpoint's shapes, looked up by our names. `root` is what a wrapper such as DataParallel put before all."""

    shapes: Shapes
    root: str
    part: Part

    def locate(self, ours: str) -> tuple[str, Layout] | None:
        head = self.part.head if ours.startswith("head.") else None
        found = (head_naming(*head) if head else self.part.naming).theirs(ours)
        return found and (self.root + ("" if head else self.part.prefix) + found[0], found[1])

    def shape(self, ours: str) -> Shape:
        found = self.locate(ours)
        return self.shapes.get(found[0], ()) if found else ()

    def size(self, *ours: str, axis: int = 0, default: int = 1) -> int:
        votes = Counter(shape[axis] for shape in map(self.shape, ours) if -len(shape) <= axis < len(shape))
        return max(1, votes.most_common(1)[0][0]) if votes else default

    def count(self, blocks: str, probes: tuple[str, ...] = _BLOCK) -> int:
        there = (at + 1 for at in range(_MOST_BLOCKS) if any(self.shape(f"{blocks}.{at}.{probe}") for probe in probes))
        return max(there, default=0)


def image_design(view: View, part: ImagePart, config: dict[str, Any], projected: bool) -> ImageDesign:
    kind = part.naming.kind
    trunk = _resnet(view, config) if kind == "resnet" else _swin(view, config) if kind == "swin" else _vit(view, config)
    head = _head(view, trunk.channels[-1], projected)
    side = part.embedding_side if head else None
    return ImageDesign(trunk=trunk, pooling=part.pooling, head=head, embedding_side=side)


def text_design(view: View, part: TextPart, config: dict[str, Any], hyper_parameters: dict[str, Any]) -> TextDesign:
    width, depth, heads, hidden = _transformer(view, config)
    segments, model_type = view.size("segments.weight", default=part.segments), str(config.get("model_type", ""))
    roberta = "roberta" in model_type or model_type == "camembert" if model_type else segments == 1
    pooling, states, share, unit = part.pooling, [depth], 1.0, False
    if pooling == "padded":
        states, share = [1, min(2, depth), depth], 1 / 3
    elif pooling == "words":
        given = _GLORIA_TEXT | _holding(hyper_parameters, "last_n_layers")
        states, unit = list(range(depth + 1))[-int(given["last_n_layers"]) :], given["norm"] is True
        share = 1 / len(states) if given["aggregate_method"] == "mean" else 1.0
        pooling = "pooler" if len(states) == 1 else "words" if given["agg_tokens"] else "padded"
    return TextDesign(
        kind="roberta" if roberta else "bert",
        vocabulary=config.get("vocab_size") or view.size("words.weight"),
        positions=config.get("max_position_embeddings") or view.size("positions.weight", default=512),
        segments=segments,
        inner=width,
        heads=heads,
        hidden=hidden,
        epsilon=config.get("layer_norm_eps", _TORCH_EPSILON if roberta else _TRANSFORMERS_EPSILON),
        mix=tuple(share * states.count(state) for state in range(depth + 1)),
        pooling=pooling,
        unit=unit,
        head=_head(view, width, True),
    )


def _holding(settings: Any, name: str) -> dict[str, Any]:
    """The dict, however deeply nested, that has this entry."""
    if not isinstance(settings, dict):
        return {}
    return settings if settings.get(name) else next(filter(None, (_holding(v, name) for v in settings.values())), {})


def _head(view: View, inputs: int, expected: bool) -> Head | None:
    if view.part.head is None:
        return None
    kind = view.part.head[0]
    if kind == "thrice":
        return Head(kind=kind, width=3 * inputs)
    last = f"head.{ {'mlp': 2, 'normed': 3}.get(kind, 0) }"
    if not (expected or view.shape("head.0.weight") or view.shape(f"{last}.weight")):
        return None
    hidden = view.size("head.0.bias", "head.0.weight") if last != "head.0" else 0
    return Head(kind=kind, width=view.size(f"{last}.bias", f"{last}.weight"), hidden=hidden)


def _counts(found: list[int], published: tuple[tuple[int, ...], ...], config: dict[str, Any]) -> tuple[int, ...]:
    """A network that departs from a published one in a single stage is taken for a faulty copy of it."""
    cut = [counts[: len(found)] for counts in published]
    near = [counts for counts in cut if sum(a != b for a, b in zip(counts, found, strict=True)) <= 1]
    nearest = min(near, key=lambda counts: abs(sum(counts) - sum(found)), default=found)
    return tuple(max(1, count) for count in config.get("depths") or nearest)


def _resnet(view: View, config: dict[str, Any]) -> ResNet:
    stages = range(view.part.depth or _STAGES)
    found = [view.count(f"blocks.{stage}", ("body.0.weight", "body.1.weight", "body.3.weight")) for stage in stages]
    bottleneck = sum(bool(view.shape(f"blocks.{stage}.0.body.6.weight")) for stage in stages) > 1
    base = view.size("stem.0.weight", "stem.1.weight", "stem.1.bias", "blocks.0.0.body.0.weight")
    return ResNet(base=base, counts=_counts(found, _RESNETS[bottleneck], config), bottleneck=bottleneck)


def _swin(view: View, config: dict[str, Any]) -> Swin:
    stages = range(len(config.get("depths", ())) or _STAGES)
    table = "blocks.{}.1.{}.attend.1.relative.weight".format
    return Swin(
        base=view.size("stem.1.weight", "stem.2.weight", "stem.2.bias"),
        counts=_counts([view.count(f"blocks.{stage}.1") for stage in range(_STAGES)], _SWINS, config),
        heads=tuple(view.size(table(stage, 0), table(stage, 1), axis=1) for stage in stages),
        window=(math.isqrt(view.size(*(table(stage, 0) for stage in stages))) + 1) // 2,
    )


def _vit(view: View, config: dict[str, Any]) -> ViT:
    width, depth, heads, hidden = _transformer(view, config)
    clip, theirs = view.part.naming.kind == "clip", view.locate("end.0.weight")
    by_transformers = theirs is not None and theirs[0].endswith("layernorm.weight")
    layer_scale = bool(view.shape("blocks.0.attend.2.gain.weight"))
    usual = (
        _TORCH_EPSILON if clip else _TRANSFORMERS_EPSILON if by_transformers and not layer_scale else LAYER_NORM_EPSILON
    )
    return ViT(
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        patch=view.size("stem.1.weight", axis=-1, default=16),
        grid=max(1, round(math.sqrt(view.size("stem.3.weight", axis=-2, default=197) - 1))),
        epsilon=config.get("layer_norm_eps", usual),
        clip=clip,
        layer_scale=layer_scale,
    )


def _transformer(view: View, config: dict[str, Any]) -> tuple[int, int, int, int]:
    """Width, depth, heads and hidden width. Shapes do not show the heads, which are 64 wide in the usual models."""
    as_wide = ("stem.1.weight", "blocks.0.attend.0.weight", "blocks.0.mlp.0.weight", "blocks.0.mlp.3.weight")
    width = view.size(*as_wide, "norm.weight", default=_BASE_WIDTH)
    depth = max(1, view.count("blocks"))
    if view.part.depth and width == _BASE_WIDTH:
        depth = view.part.depth
    elif abs(_DEPTH_AT_WIDTH.get(width, depth) - depth) <= 2:
        depth = _DEPTH_AT_WIDTH.get(width, depth)
    heads = config.get("num_attention_heads") or _HEADS_AT_WIDTH.get(
        width, 1 if width % _HEAD_WIDTH else width // _HEAD_WIDTH
    )
    hidden = view.size("blocks.0.mlp.1.weight", "blocks.0.mlp.1.bias", "blocks.1.mlp.1.weight")
    return width, config.get("num_hidden_layers") or depth, min(heads, width), hidden

"""An image tower: a ResNet, ViT or Swin, ending in one of four outputs. All four name their weights alike."""

import math
from typing import Any, get_args

from medbench.backends.base import Layers, Network
from medbench.errors import MedbenchError, unknown
from medbench.models.encoder import patches
from medbench.models.pretrained import swin
from medbench.models.pretrained.designs import ImageDesign, Output, ResNet, Swin, ViT
from medbench.models.pretrained.outline import Shape
from medbench.models.pretrained.parts import projection, reshaped, resized, token_mean, transposed
from medbench.models.resnet import residual_stages, resnet_stem
from medbench.models.transformer import encoder_block

CHANNELS = 3


def output_shapes(design: ImageDesign, side: int, output: Output) -> list[Shape]:
    """Of one example. Stages are (channels, height, width), and a ViT's tokens begin with its class token."""
    if output not in get_args(Output):
        raise unknown("output", output, get_args(Output))
    grids = _grids(design.trunk, side)
    if output == "stages":
        return [(channels, grid, grid) for channels, grid in zip(design.trunk.channels, grids, strict=True)]
    if output == "tokens":
        return [(grids[-1] ** 2 + (design.kind == "vit"), design.width)]
    if output == "pooled":
        return [(design.width * (2 if design.pooling == "both" else 1),)]
    if design.head is None:
        raise MedbenchError("This encoder has no projection head for images. Choose an image-text model that has one.")
    return [(design.head.width,)]


def image_tower(layers: Layers, design: ImageDesign, side: int, output: Output) -> Network:
    """Takes (batch, 3, side, side). Stages are flattened and joined to (batch, total)."""
    shapes, trunk = output_shapes(design, side, output), design.trunk
    stem, blocks = _trunk(layers, trunk, side)
    unnormed = design.pooling == "patches" and output in ("pooled", "embedding")
    epsilon = trunk.epsilon if isinstance(trunk, ViT) else swin.EPSILON
    norm = [] if isinstance(trunk, ResNet) or unnormed else [layers.layer_norm(design.width, epsilon)]
    head = projection(layers, design.width, design.head) if design.head and output == "embedding" else []
    resize = resized(layers, side, design.embedding_side) if head and design.embedding_side else None

    def flat(shape: Shape) -> Network:
        as_map = [] if isinstance(trunk, ResNet) else [transposed(layers, int(isinstance(trunk, ViT)))]
        return layers.sequence([*as_map, reshaped(layers, math.prod(shape))])

    class Tower(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.stem, self.blocks = layers.sequence(stem), layers.sequence(blocks)
            self.end = layers.sequence(
                [*norm, flat(shapes[-1]) if output == "stages" else _end(layers, design, side, output)]
            )
            self.projects, self.resize = bool(head), resize
            if head:
                self.head = layers.sequence(head)

        def forward(self, x: Any) -> Any:
            x = self.end(self.blocks(self.stem(x if self.resize is None else self.resize(x))))
            return self.head(x) if self.projects else x

    class Stages(Tower):
        def __init__(self) -> None:
            super().__init__()
            self.taps, self.depth = _taps(trunk), len(blocks)
            self.flat, self.join = layers.sequence([flat(shape) for shape in shapes[:-1]]), layers.join(1)

        def forward(self, x: Any) -> Any:
            x, maps = self.stem(x), []
            for index in range(self.depth):
                x = self.blocks[index](x)
                for stage in range(len(self.taps)):
                    if self.taps[stage] == index:
                        maps.append(self.flat[stage](x))
            maps.append(self.end(x))
            return self.join(*maps)

    return Stages() if output == "stages" else Tower()


def _grids(trunk: ResNet | ViT | Swin, side: int) -> list[int]:
    """The side of each stage's map."""
    step = trunk.patch if isinstance(trunk, ViT) else 32 if isinstance(trunk, Swin) else 1
    if side < step or side % step:
        raise MedbenchError(f"This {trunk.kind} cannot take images of side {side}. Use a multiple of {step}.")
    if isinstance(trunk, ViT):
        return [side // trunk.patch] * len(trunk.channels)
    return [math.ceil(side / (4 * 2**stage)) for stage in range(len(trunk.counts))]


def _taps(trunk: ResNet | ViT | Swin) -> tuple[int, ...]:
    """The blocks that give every stage but the last: 3, 5 and 7 of a ViT with 11 or 12."""
    if isinstance(trunk, ViT):
        return tuple(math.ceil(trunk.depth * sixths / 6) - 1 for sixths in (2, 3, 4))
    return tuple(range(len(trunk.counts) - 1))


def _trunk(layers: Layers, trunk: ResNet | ViT | Swin, side: int) -> tuple[list[Network], list[Network]]:
    """The stem's layers, and a ViT's blocks or the others' stages."""
    grids = _grids(trunk, side)
    if isinstance(trunk, ResNet):
        widths = [trunk.base * 2**stage for stage in range(len(grids))]
        stages = residual_stages(layers, "2d", widths, trunk.counts, bottleneck=trunk.bottleneck)
        return resnet_stem(layers, "2d", CHANNELS, trunk.base, imagenet=True), list(map(layers.sequence, stages))
    patch, width, clip = side // grids[0], trunk.channels[0], isinstance(trunk, ViT) and trunk.clip
    stem = [patches(layers, (CHANNELS, side, side), (patch, patch))]
    stem.append(layers.linear(CHANNELS * patch * patch, width, not clip))
    if isinstance(trunk, Swin):
        stem.append(layers.layer_norm(width, swin.EPSILON))
        return stem, [swin.swin_stage(layers, trunk, stage, grid) for stage, grid in enumerate(grids)]
    stem += [layers.class_token(width), layers.offset((grids[0] ** 2 + 1, width))]
    stem += [layers.layer_norm(width, trunk.epsilon)] if clip else []
    return stem, [
        encoder_block(
            layers,
            width,
            trunk.heads,
            trunk.hidden,
            epsilon=trunk.epsilon,
            quick_gelu=clip,
            layer_scale=trunk.layer_scale,
        )
        for _ in range(trunk.depth)
    ]


def _end(layers: Layers, design: ImageDesign, side: int, output: Output) -> Network:
    """From the last block's output to the tokens, or to their pooled feature."""
    [(tokens, width)] = output_shapes(design, side, "tokens")
    if design.kind == "resnet":
        as_tokens = [reshaped(layers, width, tokens), transposed(layers)]
        return layers.sequence(as_tokens) if output == "tokens" else layers.global_pool(2, "mean")
    if output == "tokens":
        return reshaped(layers, tokens, width)
    if design.pooling == "both":
        return layers.concatenation([token_mean(layers, 0, 1), token_mean(layers, 1, tokens - 1)])
    return token_mean(layers, *{"mean": (0, tokens), "token": (0, 1), "patches": (1, tokens - 1)}[design.pooling])

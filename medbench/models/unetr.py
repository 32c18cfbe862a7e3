"""UNETR (Hatamizadeh et al., 2022), scaled for a CPU: a transformer whose depths feed a convolutional decoder."""

from collections.abc import Sequence
from typing import Any

from medbench.backends.base import Layers, Network
from medbench.models.transformer import as_grid, encoder_block, patch_embedding
from medbench.models.unet import conv_block

PATCH, HEADS = 8, 4


def unetr(layers: Layers, shape: tuple[int, ...], outputs: int, widths: Sequence[int]) -> Network:
    """`widths` are those at strides 2, 4 and 8; the last is the transformer's. Each side must be a multiple of 8."""
    dims, (fine, middle, width) = len(shape) - 1, widths

    def tap(*steps: int) -> Network:
        """Return layers that double the resolution of a block's tokens once per step."""
        ups = [layers.up_conv(inputs, step, dims) for inputs, step in zip([width, *steps], steps, strict=False)]
        return layers.sequence([as_grid(layers, width, [side // PATCH for side in shape[1:]]), *ups])

    class UNETR(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.embed = patch_embedding(layers, shape, PATCH, width)
            self.early, self.midway, self.late = (encoder_block(layers, width, HEADS, 2 * width) for _ in range(3))
            self.early_tap, self.midway_tap, self.late_tap = tap(middle, fine), tap(middle), tap(middle)
            self.stem = layers.sequence(conv_block(layers, dims, shape[0], fine, 4, 2))
            self.coarse = layers.sequence(
                [*conv_block(layers, dims, middle, middle), layers.up_conv(middle, fine, dims)]
            )
            blocks = [*conv_block(layers, dims, fine, fine), *conv_block(layers, dims, fine, fine)]
            self.fine = layers.sequence([*blocks, layers.up_conv(fine, outputs, dims)])

        def forward(self, x: Any) -> Any:
            early = self.early(self.embed(x))
            midway = self.midway(early)
            coarse = self.coarse(self.late_tap(self.late(midway)) + self.midway_tap(midway))
            return self.fine(coarse + self.early_tap(early) + self.stem(x))

    return UNETR()

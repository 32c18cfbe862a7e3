"""U-Net (Ronneberger et al., 2015) in 2D and 3D, and the detector and the activation-map network made of its parts.

All halve the resolution at once, because on a CPU the time goes on large feature maps and not on weights.
"""

from collections.abc import Sequence
from typing import Any

from medbench.backends.base import Layers, Network


def conv_block(layers: Layers, dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[Network]:
    return [layers.conv(inputs, outputs, (kernel,) * dims, stride), layers.batch_norm(outputs, dims), layers.relu()]


def unet(layers: Layers, shape: tuple[int, ...], outputs: int, widths: Sequence[int]) -> Network:
    """Return a U-Net. Each side of its input must be a multiple of 2 to the power of the number of widths."""
    dims = len(shape) - 1
    return layers.sequence([_level(layers, dims, shape[0], widths, 4), layers.up_conv(widths[0], outputs, dims)])


def centernet(layers: Layers, shape: tuple[int, ...], outputs: int, widths: Sequence[int]) -> Network:
    """Return the U-Net, with its decoder stopped at CenterNet's stride of 4 (Zhou et al., 2019)."""
    stem, body = conv_block(layers, 2, shape[0], widths[0], 4, 2), _level(layers, 2, widths[0], widths[1:], 4)
    head = [*conv_block(layers, 2, widths[1], widths[1]), layers.conv(widths[1], outputs, (1, 1), 1, bias=True)]
    return layers.sequence([*stem, body, *head])


def cam(layers: Layers, shape: tuple[int, ...], outputs: int, widths: Sequence[int]) -> Network:
    """Return a linear classifier applied at every position, which gives class activation maps (Zhou et al., 2016).

    It sees little of the image at a time and not its mean colour, so it cannot learn a label from the stain.
    """
    body = []
    for inputs, width in zip([shape[0], *widths], widths, strict=False):
        body += conv_block(layers, 2, inputs, width, 4, 2)
    for _ in range(2):
        body += conv_block(layers, 2, widths[-1], widths[-1])

    class ActivationMaps(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.mean = layers.global_pool(2, "mean")
            self.body = layers.sequence(body)
            self.head = layers.conv(widths[-1], outputs, (1, 1), 1, bias=True)

        def forward(self, x: Any) -> Any:
            return self.head(self.body(x - self.mean(x)[:, :, None, None]))

    return ActivationMaps()


def _level(layers: Layers, dims: int, inputs: int, widths: Sequence[int], kernel: int = 3) -> Network:
    """Halve the resolution, visit the coarser levels, and merge what they return with this level's features."""
    width, *coarser = widths
    encoder = layers.sequence(
        [*conv_block(layers, dims, inputs, width, kernel, 2), *conv_block(layers, dims, width, width)]
    )
    if not coarser:
        return encoder

    class Level(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.encoder = encoder
            self.inner = _level(layers, dims, width, coarser)
            self.up = layers.up_conv(coarser[0], width, dims)
            self.decoder = layers.sequence(conv_block(layers, dims, width, width))

        def forward(self, x: Any) -> Any:
            features = self.encoder(x)
            # A sum in place of the paper's concatenation halves the cost of the dearest convolution.
            return self.decoder(features + self.up(self.inner(features)))

    return Level()

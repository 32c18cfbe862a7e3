"""The small network of `recipe="fast"`."""

from typing import Any

from medbench.backends.base import Layers, Network
from medbench.models.unet import conv_block

_LARGEST_SIDE = 40


def convnet(layers: Layers, shape: tuple[int, ...], classes: int) -> Network:
    """Return a network of a few convolutions and a global max-pool, which lets one small finding decide a case.

    It halves the resolution at once, because on a CPU the time goes on large feature maps and not on weights.
    """
    channels, *space = shape
    dims = len(space)
    body: list[Network] = []

    def add_conv(width: int, kernel: int = 3, stride: int = 1) -> None:
        nonlocal channels, space
        body.extend(conv_block(layers, dims, channels, width, kernel, stride))
        channels, space = width, [-(-side // stride) for side in space]

    while max(space) > _LARGEST_SIDE:
        add_conv(16, stride=2)
    if dims == 2:
        add_conv(32, stride=2)
        add_conv(64, stride=2)
        add_conv(64)
    else:
        add_conv(32, kernel=5, stride=2)
        if min(space) > 1:
            body.append(layers.max_pool(dims, 2, 2, 0))
        add_conv(32)
        add_conv(32)

    class ConvNet(layers.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.body = layers.sequence(body)
            self.pool = layers.global_pool(dims, "max")
            self.head = layers.linear(channels, classes)

        def forward(self, x: Any) -> Any:
            return self.head(self.pool(self.body(x)))

    return ConvNet()

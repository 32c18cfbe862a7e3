"""What a benchmark needs of pretrained encoders."""

from medbench.towers.designs import ImageDesign, Output, TextDesign
from medbench.towers.image import image_tower, output_shapes
from medbench.towers.sources import Source, identify, image_weights
from medbench.towers.text import embed_texts

__all__ = [
    "ImageDesign",
    "Output",
    "Source",
    "TextDesign",
    "embed_texts",
    "identify",
    "image_tower",
    "image_weights",
    "output_shapes",
]

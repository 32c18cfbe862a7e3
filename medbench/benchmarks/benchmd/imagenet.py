"""A pretrained ViT, in the form of BenchMD's encoder."""

from dataclasses import replace

from medbench.backends.base import Weights
from medbench.benchmarks.benchmd.recipes import IMAGENET_WEIGHTS
from medbench.errors import MedbenchError
from medbench.models.encoder import DESIGNS, Design
from medbench.models.pretrained.designs import ViT
from medbench.models.pretrained.sources import identify, image_weights


class PretrainedViT:
    def __init__(self, name: str | None) -> None:
        self.source = identify(name or IMAGENET_WEIGHTS)
        image = self.source.image
        if not image or not isinstance(image.trunk, ViT) or image.trunk.clip or image.pooling != "token":
            raise MedbenchError(f"{self.source.name} is not a plain ViT with a class token. Give other weights.")
        if image.trunk.layer_scale:
            raise MedbenchError(f"{self.source.name} is not a plain ViT. Give it as model, and leave weights unset.")
        self.trunk = image.trunk

    @property
    def design(self) -> Design:
        sizes = self.trunk.model_dump(include={"depth", "width", "heads", "hidden", "epsilon"})
        return replace(DESIGNS["vit"], **sizes, head_width=self.trunk.width // self.trunk.heads)

    def weights(self, side: int) -> Weights:
        """Return the weights for images that are `side` pixels square."""
        places = {
            "stem.1.": "embed.1.",
            "stem.2.": "encode.token.",
            "stem.3.": "encode.position.",
            "blocks.": "encode.blocks.",
            "end.0.": f"encode.blocks.{self.trunk.depth}.",
        }
        return {
            ours + name.removeprefix(towers): array
            for name, array in image_weights(self.source, side, "tokens").items()
            for towers, ours in places.items()
            if name.startswith(towers)
        }

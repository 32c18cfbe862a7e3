"""From a model's name or file to its designs and weights."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from medbench import files
from medbench.backends.base import Weights
from medbench.errors import MedbenchError, Unavailable, unknown
from medbench.models import hub_files
from medbench.models.pretrained.designs import ImageDesign, Output, TextDesign, ViT
from medbench.models.pretrained.fitting import Fit, choose, stored_tower
from medbench.models.pretrained.image import output_shapes
from medbench.models.pretrained.mappings import LIBRARIES, NAMES, RETRAINED
from medbench.models.pretrained.parts import bicubic
from medbench.models.pretrained.stored import open_stored

_POSITIONS = "stem.3.weight"
_LATER_FIELDS = {"trunk": {"layer_scale"}}  # checkpoints keep the checksum, and the weights show this anyway
_PUBLISHED = [name for name in NAMES if name not in LIBRARIES]


@dataclass(frozen=True)
class Source:
    """`checksum` covers the file's bytes and the designs, which a config.json can change."""

    name: str
    mapping: str
    checksum: str
    image: ImageDesign | None
    text: TextDesign | None
    tokenizer: str | None
    fit: Fit = field(repr=False, compare=False)


def identify(model: str, mapping: str | None = None) -> Source:
    """`model` is a hub name, a folder, a file, or the name of one of the protocol's models."""
    mapping = mapping.strip().lower() if mapping else None
    if mapping and mapping not in NAMES:
        raise unknown("mapping", mapping, NAMES)
    local, short = hub_files.is_local(model), model.lower()
    if not local and "/" not in model and get_close_matches(short, _PUBLISHED, cutoff=0.75):
        if short not in _PUBLISHED:
            raise unknown("model", model, _PUBLISHED)
        path, name, mapping = _published(short), short, mapping or short
    else:
        name = Path(model).expanduser().resolve().name if Path(model).is_dir() else Path(model).name
        path = hub_files.find_weights(model)
        name = (
            path.parent.resolve().name if name in hub_files.STANDARD else path.stem if Path(model).is_file() else name
        )
    fit = choose(open_stored(path), model, mapping)
    designs = [design and design.model_dump_json(exclude=_LATER_FIELDS) for design in (fit.image, fit.text)]
    part = fit.mapping.text if fit.text else None
    tokenizer = (part.tokenizer or (str(path.parent.absolute()) if local else model)) if part else None
    checksum = files.fingerprint(fit.stored.checksum, designs)
    return Source(name, fit.mapping.name, checksum, fit.image, fit.text, tokenizer, fit)


def _published(name: str) -> Path:
    if name not in RETRAINED:
        raise Unavailable(
            f"{name} is not on the hub. Download its weights as github.com/RyanWangZf/MedCLIP describes, unzip them, "
            "and give their pytorch_model.bin as the model."
        )
    return hub_files.hub_checkpoint(f"youngzhou12/{RETRAINED[name][0]}", hub_files.named(*RETRAINED[name]))


def image_weights(source: Source, side: int, output: Output) -> Weights:
    """For `image_tower` with the same side and output."""
    design, part = source.image, source.fit.mapping.image
    if design is None or part is None:
        raise MedbenchError(f"{source.name} encodes only text. Choose a model with an image encoder.")
    output_shapes(design, side, output)
    weights = source.fit.weights(part, stored_tower(design, output))
    if isinstance(trunk := design.trunk, ViT) and side // trunk.patch != trunk.grid:
        first, rest = np.split(weights[_POSITIONS], [1])
        resize = bicubic(trunk.grid, side // trunk.patch)
        grid = np.einsum("ai,bj,ijc->abc", resize, resize, rest.reshape(trunk.grid, trunk.grid, -1), optimize=True)
        weights[_POSITIONS] = np.vstack([first, grid.reshape(-1, trunk.width)]).astype(np.float32)
    return weights

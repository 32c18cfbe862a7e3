"""A ViT's weights, as timm or transformers names them, for our encoder."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from medbench.backends.base import Weights
from medbench.data.geometry import resize
from medbench.errors import MedbenchError, listing
from medbench.models import hub_files
from medbench.models.encoder import DESIGNS, Design

_TOKEN, _POSITION, _PROJECTION = "encode.token.weight", "encode.position.weight", "embed.1.weight"
_BLOCK = r"(?:blocks|encoder\.layer)\.(\d+)\."
_NAMES = {
    r"(?:embeddings\.)?cls_token": _TOKEN,
    r"pos_embed|embeddings\.position_embeddings": _POSITION,
    r"(?:patch_embed\.proj|embeddings\.patch_embeddings\.projection)\.(\w+)": r"embed.1.\1",
    _BLOCK + r"(?:norm1|layernorm_before)\.(\w+)": r"encode.blocks.\1.attend.0.\2",
    _BLOCK + r"(?:attn|attention\.attention)\.(qkv|query|key|value)\.(\w+)": r"encode.blocks.\1.attend.1.\2.\3",
    _BLOCK + r"(?:attn\.proj|attention\.output\.dense)\.(\w+)": r"encode.blocks.\1.attend.1.out.\2",
    _BLOCK + r"(?:norm2|layernorm_after)\.(\w+)": r"encode.blocks.\1.mlp.0.\2",
    _BLOCK + r"(?:mlp\.fc1|intermediate\.dense)\.(\w+)": r"encode.blocks.\1.mlp.1.\2",
    _BLOCK + r"(?:mlp\.fc2|output\.dense)\.(\w+)": r"encode.blocks.\1.mlp.3.\2",
    r"(?:norm|layernorm)\.(\w+)": r"encode.blocks.last.\1",
}
_HEADS = ("head.", "classifier.", "pooler.", "pre_logits.")
_HEAD_WIDTH, _TRANSFORMERS_EPSILON = 64, 1e-12


def vit_design(path: Path) -> tuple[Design, int]:
    """And the side of its patches. Without a config.json, heads are taken to be 64 wide, as in ViT-Ti to ViT-L."""
    stored, config = hub_files.read_shapes(path), hub_files.config_beside(path)
    shapes = {ours: stored[theirs] for theirs, ours in _renamed(list(stored), path).items()}
    width, _, patch, _ = shapes[_PROJECTION]
    heads = config.get("num_attention_heads") or max(1, width // _HEAD_WIDTH)
    if config.get("hidden_act", "gelu") != "gelu":
        raise MedbenchError(f"{path} is a ViT with {config['hidden_act']}, and only the plain GELU is built.")
    design = replace(
        DESIGNS["vit"],
        depth=sum(name.endswith("mlp.1.weight") for name in shapes),
        width=width,
        heads=heads,
        head_width=width // heads,
        hidden=shapes["encode.blocks.0.mlp.1.weight"][0],
    )
    timms = any(".qkv." in name for name in shapes)
    return design if timms else replace(design, epsilon=config.get("layer_norm_eps", _TRANSFORMERS_EPSILON)), patch


def vit_weights(path: Path, side: int) -> Weights:
    """For images `side` pixels square. The positions are interpolated if the model was trained on others."""
    (design, patch), stored = vit_design(path), hub_files.read_arrays(path)
    weights: Weights = {}
    for theirs, ours in _renamed(list(stored), path).items():
        parts = zip(("query", "key", "value"), np.split(stored[theirs], 3), strict=True) if ".qkv." in ours else None
        name = ours.replace(".last.", f".{design.depth}.")
        weights |= {name.replace("qkv", part): array for part, array in parts} if parts else {name: stored[theirs]}
    first, rest = np.split(weights[_POSITION][0], [1])
    if math.isqrt(len(rest)) ** 2 != len(rest):
        raise MedbenchError(f"{path} has {len(rest) + 1} positions, and not one more than a square grid's.")
    grid = resize(rest.T.reshape(design.width, math.isqrt(len(rest)), -1), (side // patch,) * 2)
    return weights | {
        _TOKEN: weights[_TOKEN][0],
        _POSITION: np.vstack([first, grid.reshape(design.width, -1).T]),
        _PROJECTION: weights[_PROJECTION].transpose(0, 2, 3, 1).reshape(design.width, -1),
    }


def _renamed(names: list[str], path: Path) -> dict[str, str]:
    """Strict: every weight but a head's must find its place."""
    ours, strangers = {}, []
    for name in (name for name in names if not name.removeprefix("vit.").startswith(_HEADS)):
        matches = ((re.fullmatch(pattern, name.removeprefix("vit.")), new) for pattern, new in _NAMES.items())
        if renamed := next((match.expand(new) for match, new in matches if match), None):
            ours[name] = renamed
        else:
            strangers.append(name)
    lacking = {_TOKEN, _POSITION, _PROJECTION, "encode.blocks.0.mlp.1.weight"} - set(ours.values())
    if strangers or lacking:
        problem = f"unknown weights: {listing(strangers)}" if strangers else f"nothing for {listing(sorted(lacking))}"
        raise MedbenchError(f"{path} is not a plain ViT of timm or transformers ({problem}).")
    return ours

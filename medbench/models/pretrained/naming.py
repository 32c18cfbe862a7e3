"""What others call each of our towers' weights, and how they lay it out."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from medbench.models.pretrained.designs import HeadKind
from medbench.models.pretrained.outline import Shape


@dataclass(frozen=True)
class Layout:
    """`shape` takes our shape to the stored one, and `array` takes the stored array to ours."""

    shape: Callable[[Shape], Shape] = lambda shape: shape
    array: Callable[[np.ndarray], np.ndarray] = lambda array: array


def _third(index: int) -> Layout:
    return Layout(lambda shape: (3 * shape[0], *shape[1:]), lambda array: np.split(array, 3)[index])


_BATCHED = Layout(lambda shape: (1, *shape), lambda array: array[0])
_VECTOR = Layout(lambda shape: shape[1:], lambda array: array[None])
_KERNEL = Layout(
    lambda shape: (shape[0], 3, *[math.isqrt(shape[1] // 3)] * 2) if shape[1:] else shape,
    lambda array: np.moveaxis(array, 1, -1).reshape(len(array), -1) if array.ndim > 1 else array,
)
Rule = str | tuple[str, Layout]


@dataclass(frozen=True)
class Naming:
    """Rules from our layers' paths, or whole names, to theirs. Each # stands for the next number in ours, and + for
    the number of a stage, which they count from `first_stage`. `spare` matches weights that no tower uses.
    """

    kind: Literal["resnet", "vit", "clip", "swin", "bert", "head"]
    rules: Mapping[str, Rule]
    spare: str = ""
    first_stage: int = 0

    def theirs(self, ours: str) -> tuple[str, Layout] | None:
        layer, _, role = ours.rpartition(".")
        for pattern, rule in self.rules.items():
            whole = pattern.endswith((".weight", ".bias"))
            if match := re.fullmatch(pattern.replace("#", r"(\d+)"), ours if whole else layer):
                name, layout = (rule, Layout()) if isinstance(rule, str) else rule
                for number in map(int, match.groups()):
                    shift = self.first_stage if re.findall("[#+]", name)[0] == "+" else 0
                    name = re.sub("[#+]", str(number + shift), name, count=1)
                return name if whole else f"{name}.{role}", layout
        return None


def _resnet(
    conv: str, norm: str, block: str, body: list[tuple[str, str]], shortcut: tuple[str, str]
) -> dict[str, Rule]:
    ours = {f"body.{3 * at + part}": name for at, pair in enumerate(body) for part, name in enumerate(pair)}
    ours |= {"shortcut.0": shortcut[0], "shortcut.1": shortcut[1]}
    return {"stem.0": conv, "stem.1": norm, **{f"blocks.#.#.{path}": block + name for path, name in ours.items()}}


def _block(ours: str, theirs: str, names: str, attention: str = "attend.1") -> dict[str, Rule]:
    """`names` are those of a norm, the query, key and value (or one for all), the output, a norm and two layers."""
    before, *inputs, out, after, widen, narrow = (theirs + name for name in names.split())
    rules: dict[str, Rule] = {"attend.0": before, f"{attention}.out": out}
    rules |= {"mlp.0": after, "mlp.1": widen, "mlp.3": narrow}
    for at, part in enumerate(("query", "key", "value")):
        for role in ("weight", "bias"):
            fused = (inputs[0] + role, _third(at))
            rules[f"{attention}.{part}.{role}"] = fused if len(inputs) == 1 else f"{inputs[at]}.{role}"
    return {ours + path: rule for path, rule in rules.items()}


def _vit(patch: str, token: str, position: str, norm: str, block: str, names: str) -> dict[str, Rule]:
    stem: dict[str, Rule] = {
        "stem.1": (patch, _KERNEL),
        "stem.2.weight": (token, _BATCHED),
        "stem.3.weight": (position, _BATCHED),
    }
    return {**stem, "end.0": norm, **_block("blocks.#.", block, names)}


_TORCHVISION = (
    [(f"conv{at}", f"bn{at}") for at in (1, 2, 3)],
    ("downsample.0", "downsample.1"),
)
_HEADS = r"(head|fc)\..*"
RESNET = Naming("resnet", _resnet("conv1", "bn1", "layer+.#.", *_TORCHVISION), _HEADS, first_stage=1)
NUMBERED_RESNET = Naming("resnet", _resnet("0", "1", "+.#.", *_TORCHVISION), first_stage=4)
HF_RESNET = Naming(
    "resnet",
    _resnet(
        "embedder.embedder.convolution",
        "embedder.embedder.normalization",
        "encoder.stages.#.layers.#.",
        [(f"layer.{at}.convolution", f"layer.{at}.normalization") for at in range(3)],
        ("shortcut.convolution", "shortcut.normalization"),
    ),
)

TIMM_VIT = Naming(
    "vit",
    _vit(
        *("patch_embed.proj", "cls_token", "pos_embed", "norm", "blocks.#."),
        "norm1 attn.qkv. attn.proj norm2 mlp.fc1 mlp.fc2",
    ),
    _HEADS + r"|pre_logits\..*",
)
TORCHVISION_VITS = tuple(
    Naming(
        "vit",
        _vit(
            *("conv_proj", "class_token", "encoder.pos_embedding", "encoder.ln", "encoder.layers.encoder_layer_#."),
            f"ln_1 self_attention.in_proj_ self_attention.out_proj ln_2 {mlp}",
        ),
        r"heads\..*",
    )
    for mlp in ("mlp.0 mlp.3", "mlp.linear_1 mlp.linear_2")
)
# transformers saves one set of names, and from its version 5 has another in memory, which `torch.save` keeps.
_SAVED_BLOCK = (
    "layernorm_before attention.{0}.query attention.{0}.key attention.{0}.value attention.output.dense "
    "layernorm_after intermediate.dense output.dense"
)
_LIVE_BLOCK = (
    "layernorm_before attention.q_proj attention.k_proj attention.v_proj attention.o_proj "
    "layernorm_after mlp.fc1 mlp.fc2"
)
_EMBEDDINGS = ("embeddings.cls_token", "embeddings.position_embeddings")
_HF_PATCH = "embeddings.patch_embeddings.projection"
HF_VITS = tuple(
    Naming("vit", _vit(_HF_PATCH, *_EMBEDDINGS, "layernorm", block, names), r"pooler\..*|embeddings\.mask_token")
    for block, names in (("encoder.layer.#.", _SAVED_BLOCK.format("attention")), ("layers.#.", _LIVE_BLOCK))
)
_GAINS = ("blocks.#.attend.2.gain.weight", "blocks.#.mlp.4.gain.weight")
TIMM_DINOV2 = replace(
    TIMM_VIT, rules={**TIMM_VIT.rules, **{ours: f"blocks.#.ls{at}.gamma" for at, ours in enumerate(_GAINS, 1)}}
)
HF_DINOV2S = tuple(
    Naming(
        "vit",
        _vit(_HF_PATCH, *_EMBEDDINGS, "layernorm", "encoder.layer.#.", f"norm1 {attention} norm2 mlp.fc1 mlp.fc2")
        | {ours: f"encoder.layer.#.layer_scale{at}.lambda1" for at, ours in enumerate(_GAINS, 1)},
        r"embeddings\.mask_token",
    )
    for attention in (" ".join(_SAVED_BLOCK.format("attention").split()[1:5]), " ".join(_LIVE_BLOCK.split()[1:5]))
)
REFERS_VIT = Naming(
    "vit",
    _vit(
        *("embeddings.patch_embeddings", *_EMBEDDINGS, "encoder.encoder_norm", "encoder.layer.#."),
        "attention_norm attn.query attn.key attn.value attn.out ffn_norm ffn.fc1 ffn.fc2",
    ),
    _HEADS,
)
CLIP_VIT = Naming(
    "clip",
    _vit(
        *("conv1", "", "", "ln_post", "transformer.resblocks.#."),
        "ln_1 attn.in_proj_ attn.out_proj ln_2 mlp.c_fc mlp.c_proj",
    )
    | {"stem.2.weight": ("class_embedding", _VECTOR), "stem.3.weight": "positional_embedding", "stem.4": "ln_pre"},
    "proj",
)
_SWIN_BLOCK = "encoder.layers.#.blocks.#."
HF_SWINS = tuple(
    Naming(
        "swin",
        {
            "stem.1": (_HF_PATCH, _KERNEL),
            "stem.2": "embeddings.norm",
            "blocks.#.0.2": "encoder.layers.+.downsample.norm",
            "blocks.#.0.3": "encoder.layers.+.downsample.reduction",
            "blocks.#.1.#.attend.1.relative.weight": f"{_SWIN_BLOCK}attention.{table}.relative_position_bias_table",
            **_block("blocks.#.1.#.", _SWIN_BLOCK, names, "attend.1.within"),
            "end.0": "layernorm",
        },
        r".*\.relative_position_index",
        first_stage=-1,
    )
    for table, names in (("self", _SAVED_BLOCK.format("self")), ("relative_position_bias", _LIVE_BLOCK))
)

BERT = Naming(
    "bert",
    {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        **_block(
            "blocks.#.",
            "encoder.layer.#.",
            "attention.output.LayerNorm attention.self.query attention.self.key attention.self.value "
            "attention.output.dense output.LayerNorm intermediate.dense output.dense",
        ),
        "pooler": "pooler.dense",
    },
    r"pooler\..*|embeddings\.(position_ids|token_type_ids)",
)
OLD_BERT = replace(
    BERT,
    rules={
        f"{ours}.{role}": f"{theirs}.{old}"
        for ours, theirs in BERT.rules.items()
        if str(theirs).endswith("LayerNorm")
        for role, old in (("weight", "gamma"), ("bias", "beta"))
    }
    | dict(BERT.rules),
)
# MGCA's BERT descends from BLIP's, whose cross-attention does not run on text alone.
BLIP_BERT = replace(BERT, spare=BERT.spare + r"|.*\.crossattention\..*")


def head_naming(kind: HeadKind, path: str) -> Naming:
    """A head is one layer, or a sequence that is numbered as ours is."""
    if kind in ("linear", "unbiased"):
        return Naming("head", {"head.0": path})
    return Naming("head", {"head.#": f"{path}.#", "head.#.1": f"{path}.#"})

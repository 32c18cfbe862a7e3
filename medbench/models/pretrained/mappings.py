"""The table of key mappings: where each family of checkpoints keeps its towers, and how their outputs are pooled.

The MedVLP rows follow the code of BenchX and of each model. No published MedVLP file has been tried.
"""

from dataclasses import dataclass
from itertools import product

from medbench.models.pretrained import naming
from medbench.models.pretrained.designs import HeadKind, Pooling, TextPooling
from medbench.models.pretrained.naming import Naming

_CLINICAL_BERT, _BIOMED_ROBERTA = "emilyalsentzer/Bio_ClinicalBERT", "allenai/biomed_roberta_base"
_ANYTHING, _ENLARGED = ".*", 299

HeadAt = tuple[HeadKind, str]


@dataclass(frozen=True)
class Part:
    """`head` is a projection's kind and its path from the top of the file. `depth` is the published model's, in
    blocks or a ResNet's stages, where the mapping stands for one model.
    """

    naming: Naming
    prefix: str = ""
    head: HeadAt | None = None
    depth: int | None = None


@dataclass(frozen=True)
class ImagePart(Part):
    pooling: Pooling = "mean"
    embedding_side: int | None = None


@dataclass(frozen=True)
class TextPart(Part):
    """`segments` is how many token types the published model has."""

    pooling: TextPooling = "masked"
    tokenizer: str | None = None
    segments: int = 2


@dataclass(frozen=True)
class Mapping:
    """`spare` matches what may lie outside the towers. Without a weight that matches `marker`, the mapping is used
    only when it is asked for. Rows of one name are the forms that its files take.
    """

    name: str
    image: ImagePart | None = None
    text: TextPart | None = None
    spare: str = _ANYTHING
    marker: str = _ANYTHING


def _by_token(names: Naming, prefix: str = "", head: HeadAt | None = None, depth: int | None = None) -> ImagePart:
    return ImagePart(names, prefix, head, depth, "token")


def _clinical(prefix: str, pooling: TextPooling, head: HeadAt | None) -> TextPart:
    return TextPart(naming.BERT, prefix, head, 12, pooling, _CLINICAL_BERT)


_GLORIA_HEAD: HeadAt = ("linear", "gloria.img_encoder.global_embedder")
_MEDCLIP, _MGCA = "vision_model.model.", "img_encoder_q.model."
_MEDCLIP_TEXT = _clinical("text_model.model.", "padded", ("unbiased", "text_model.projection_head"))
_MGCA_HEAD: HeadAt = ("normed", "img_encoder_q.global_embed.head")
_MGCA_TEXT_HEAD: HeadAt = ("normed", "text_encoder_q.global_embed.head")
_MGCA_TEXT = TextPart(
    naming.BLIP_BERT, "text_encoder_q.model.", _MGCA_TEXT_HEAD, 6, "token", _CLINICAL_BERT, segments=0
)
_HF_HEADS = r"(classifier|cls|lm_head|qa_outputs)\..*"

MAPPINGS = (
    Mapping(
        "convirt",
        ImagePart(naming.RESNET, "visual.model.", ("mlp", "vis_proj")),
        TextPart(naming.BERT, "linguistic.encoder.", ("mlp", "lin_proj"), 12, "pooler", _BIOMED_ROBERTA),
    ),
    Mapping(
        "gloria",
        ImagePart(naming.RESNET, "gloria.img_encoder.model.", _GLORIA_HEAD, embedding_side=_ENLARGED),
        _clinical("gloria.text_encoder.model.", "words", None),
    ),
    Mapping("medclip-r50", ImagePart(naming.RESNET, _MEDCLIP, ("unbiased", f"{_MEDCLIP}fc")), _MEDCLIP_TEXT),
    *(
        Mapping("medclip-vit", ImagePart(names, _MEDCLIP, ("unbiased", "vision_model.projection_head")), _MEDCLIP_TEXT)
        for names in naming.HF_SWINS
    ),
    Mapping("medklip", ImagePart(naming.NUMBERED_RESNET, "res_features.", depth=3)),
    Mapping("m-flag", ImagePart(naming.RESNET, "encoder.")),
    Mapping("mgca-r50", ImagePart(naming.RESNET, _MGCA, _MGCA_HEAD, embedding_side=_ENLARGED), _MGCA_TEXT),
    Mapping("mgca-vit", _by_token(naming.TIMM_VIT, _MGCA, _MGCA_HEAD, 12), _MGCA_TEXT),
    Mapping("mrm", ImagePart(naming.TIMM_VIT, depth=12, pooling="patches"), None, "(decoder|bert|mask).*", "bert.*"),
    *(
        Mapping(
            "refers",
            _by_token(naming.REFERS_VIT, outer + inner, ("thrice", ""), 12),
            _clinical("contrastive_bert.text_encoder.", "pooler", ("linear", "contrastive_bert.fc")),
            spare=_ANYTHING if outer else r"head\..*",
        )
        for outer, inner in product(("visual.vit.", ""), ("transformer.", ""))
    ),
    Mapping("ptunifier", _by_token(naming.CLIP_VIT, "vision_encoder.visual.", depth=11)),
    *(Mapping(name, ImagePart(naming.RESNET), spare="") for name in ("torchvision", "timm")),
    *(Mapping("torchvision", _by_token(names), spare="") for names in naming.TORCHVISION_VITS),
    *(Mapping("timm", _by_token(names), spare="") for names in (naming.TIMM_VIT, naming.TIMM_DINOV2)),
    *(
        Mapping("transformers", part, spare=_HF_HEADS)
        for part in (
            *(ImagePart(naming.HF_RESNET, prefix) for prefix in ("", "resnet.")),
            *(_by_token(*form) for form in product(naming.HF_VITS, ("", "vit."))),
            *(_by_token(*form) for form in product(naming.HF_DINOV2S, ("", "dinov2."))),
            *(ImagePart(*form) for form in product(naming.HF_SWINS, ("", "swin."))),
        )
    ),
    *(
        Mapping("transformers", text=TextPart(*form), spare=_HF_HEADS)
        for form in product((naming.BERT, naming.OLD_BERT), ("", "bert.", "roberta."))
    ),
)
NAMES = tuple(dict.fromkeys(mapping.name for mapping in MAPPINGS))
LIBRARIES = ("torchvision", "timm", "transformers")

# BenchX's retrained models, under the file names in its settings. The first also names the hub's repository.
RETRAINED = {
    "convirt": ("ConVIRT",),
    "gloria": ("GLoRIA",),
    "medklip": ("MedKLIP",),
    "m-flag": ("M-FLAG", "M-FLAG_total"),
    "mgca-r50": ("MGCA-resnet50",),
    "mgca-vit": ("MGCA-vit",),
    "mrm": ("MRM",),
    "refers": ("REFERS",),
    "ptunifier": ("PTUnifier",),
}

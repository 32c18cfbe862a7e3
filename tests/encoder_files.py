"""Small checkpoints with the key names of each family, built from torchvision's, timm's and transformers' modules.

Each comes with those modules' own outputs, as functions of images or of tokenised texts.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import nn

from medbench.backends import open_backend
from medbench.settings import default_threads
from medbench.towers.api import image_tower, image_weights

WIDTH = 128
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "no", "No", "left", "eff", "##us", "##ion", "heart"]
TEXTS = ["No effusion.", "left heart effusion . " * 30, "heart", "No effusion.", "", "Ödem links"]


@dataclass
class Built:
    state: dict
    pooled: Callable | None = None
    embedding: Callable | None = None
    text: Callable | None = None
    wrap: Callable = lambda state: state

    def save(self, path="model.pth"):
        torch.save(self.wrap(self.state), path)
        return str(path)


def opened(name):
    return open_backend(name, "cpu", default_threads())


def images(side, count=2):
    return np.random.default_rng(0).standard_normal((count, 3, side, side), np.float32)


def loaded(backend, source, side, output):
    network = backend.place(image_tower(backend.layers, source.image, side, output), built_in=True)
    backend.load(network, image_weights(source, side, output))
    return network


def features(name, source, x, output):
    backend = opened(name)
    return backend.predictor(loaded(backend, source, x.shape[-1], output))(x)


def gap(ours, theirs):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def stirred(module):
    """No two weights are alike, and no norm is the identity."""
    generator = torch.Generator().manual_seed(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            noise = torch.randn(value.shape, generator=generator)
            gain = value.ndim == 1 and name.endswith(("weight", "running_var"))
            value.copy_(
                1 + 0.3 * noise.tanh() if gain else noise * (value[0].numel() ** -0.5 if value.ndim > 1 else 0.1)
            )
    return module.eval().requires_grad_(False)


def under(prefix, module):
    return {prefix + name: value for name, value in module.state_dict().items()}


def renamed(state, *pairs):
    for old, new in pairs:
        state = {name.replace(old, new): value for name, value in state.items()}
    return state


@cache
def resnet(bottleneck=True, counts=(1, 2, 1, 1)):
    """torchvision's, with its layers made again at an eighth of the width."""
    blocks = torchvision.models.resnet
    block, net = blocks.Bottleneck if bottleneck else blocks.BasicBlock, blocks.ResNet(blocks.BasicBlock, [1] * 4)
    net.inplanes, net.conv1, net.bn1 = 8, nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8)
    for stage, count in enumerate(counts):
        setattr(net, f"layer{stage + 1}", net._make_layer(block, 8 * 2**stage, count, 2 if stage else 1))
    net.fc = nn.Identity()
    return stirred(net)


@cache
def vit(depth=2):
    return stirred(timm.models.VisionTransformer(32, 16, embed_dim=WIDTH, depth=depth, num_heads=2, mlp_ratio=1.0))


@cache
def swin(window=2):
    config = transformers.SwinConfig(embed_dim=8, depths=[2, 2, 1, 1], num_heads=[1, 2, 2, 4], window_size=window)
    return stirred(transformers.SwinModel(config))


@cache
def bert(kind="Bert"):
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
    own = {"type_vocab_size": 1, "layer_norm_eps": 1e-5} if kind == "Roberta" else {}
    config = getattr(transformers, f"{kind}Config")(vocab_size=64, output_hidden_states=True, **sizes, **own)
    return stirred(getattr(transformers, f"{kind}Model")(config))


def save_tokenizer(folder, kind, **config):
    """With no tokenizer.json, as the protocol's two are published. Gives transformers' reading of it."""
    Path(folder).mkdir(exist_ok=True)
    if kind == "bert":
        Path(folder, "vocab.txt").write_text("\n".join(PIECES) + "\n")
    else:
        entries = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"ĠÃĸ.Nadefhiklmnorstu", "ef", "Ġef", "he"]
        Path(folder, "vocab.json").write_text(json.dumps({entry: at for at, entry in enumerate(entries)}))
        Path(folder, "merges.txt").write_text("#version: 0.2\ne f\nĠ ef\nh e\n")
    if config:
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    return getattr(transformers, f"{kind.title()}Tokenizer").from_pretrained(folder)


def tokenised(tokenizer, texts=TEXTS):
    return tokenizer(texts, padding="max_length", truncation=True, max_length=97, return_tensors="pt")


def masked_mean(model, tokens):
    mask = tokens["attention_mask"][..., None]
    return (model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)


def class_token(x):
    return vit().forward_features(x)[:, 0]


def convirt():
    seen, read = (stirred(nn.Sequential(nn.Linear(n, 24), nn.ReLU(), nn.Linear(24, 24))) for n in (256, WIDTH))
    state = under("visual.model.", resnet()) | under("linguistic.encoder.", bert("Roberta"))
    return Built(
        state | under("vis_proj.", seen) | under("lin_proj.", read),
        resnet(),
        lambda x: seen(resnet()(x)),
        lambda tokens: read(bert("Roberta")(**tokens).pooler_output),
        lambda state: {"model": state, "config": argparse.Namespace(lr=1e-3)},
    )


def _word_mean(states, ids):
    """Of one text: each word is the sum of its pieces, and zeros pad the words to the full length."""
    words = []
    for state, piece in zip(states, (PIECES[at] for at in ids), strict=True):
        if piece.startswith("##"):
            words[-1] = words[-1] + state
        elif piece != "[PAD]":
            words.append(state)
    return torch.stack(words + [torch.zeros(WIDTH)] * (len(ids) - len(words))).mean(0)


def gloria(last_n_layers=3, aggregate_method="sum", norm=False, agg_tokens=True):
    settings = {"model": {"text": dict(locals())}}
    head = stirred(nn.Linear(256, WIDTH))

    def text(tokens):
        out = bert()(**tokens)
        means = [
            torch.stack(list(map(_word_mean, states, tokens["input_ids"]))) if agg_tokens else states.mean(1)
            for states in out.hidden_states[-last_n_layers:]
        ]
        found = getattr(torch, aggregate_method)(torch.stack(means), 0) if last_n_layers > 1 else out.pooler_output
        return nn.functional.normalize(found) if norm else found

    state = under("img_encoder.model.", resnet()) | under("img_encoder.global_embedder.", head)
    state |= under("img_encoder.local_embedder.", nn.Conv2d(2, 2, 1)) | under("text_encoder.model.", bert())
    return Built(
        {f"gloria.{name}": value for name, value in state.items()},
        resnet(),
        lambda x: head(resnet()(x)),
        text,
        lambda state: {"state_dict": state, "hyper_parameters": settings},
    )


def medclip(by_swin):
    seen, read = (stirred(nn.Linear(inputs, 24, bias=False)) for inputs in (64 if by_swin else 256, WIDTH))
    pooled = (lambda x: swin()(x).pooler_output) if by_swin else resnet()
    state = under("vision_model.model.", swin() if by_swin else resnet()) | {"logit_scale": torch.tensor(2.0)}
    state |= under("vision_model.projection_head." if by_swin else "vision_model.model.fc.", seen)
    state |= under("text_model.model.", bert()) | under("text_model.projection_head.", read)
    state["text_model.model.embeddings.position_ids"] = torch.arange(512).expand(1, -1)

    def text(tokens):
        states = bert()(**tokens).hidden_states
        return read(torch.stack([states[1], states[2], states[-1]]).mean((0, 2)))

    return Built(state, pooled, lambda x: seen(pooled(x)), text)


def medklip():
    front = nn.Sequential(*list(resnet().children())[:7])
    state = under("module.res_features.", front) | under("module.res_l1.", nn.Linear(2, 2))
    return Built(state, lambda x: front(x).mean((2, 3)), wrap=lambda state: {"model": state, "epoch": 3})


def m_flag():
    return Built(under("encoder.", resnet()) | under("proj_v.0.", nn.Linear(2, 2)), resnet())


def mgca(by_vit):
    def head(inputs):
        first = [nn.Linear(inputs, 40), nn.BatchNorm1d(40), nn.ReLU()]
        return stirred(nn.Sequential(*first, nn.Linear(40, 24), nn.BatchNorm1d(24, affine=False)))

    pooled, seen, read = class_token if by_vit else resnet(), head(WIDTH if by_vit else 256), head(WIDTH)
    state = under("img_encoder_q.model.", vit() if by_vit else resnet()) | under("prototype_layer.", nn.Linear(2, 2))
    state |= {name: value for name, value in under("text_encoder_q.model.", bert()).items() if "pooler" not in name}
    state |= under("text_encoder_q.model.encoder.layer.0.crossattention.self.key.", nn.Linear(2, 2))
    return Built(
        state | under("img_encoder_q.global_embed.head.", seen) | under("text_encoder_q.global_embed.head.", read),
        pooled,
        lambda x: seen(pooled(x)),
        lambda tokens: read(bert()(**tokens).last_hidden_state[:, 0]),
        lambda state: {"state_dict": state},
    )


def mrm():
    state = under("", vit()) | under("decoder_embed.", nn.Linear(2, 2)) | under("bert_mlp.", nn.Linear(2, 2))
    return Built(
        state | {"mask_token": torch.zeros(1, 1, 2)},
        lambda x: vit().get_intermediate_layers(x, 1)[0].mean(1),
        wrap=lambda state: {"model": state},
    )


def refers(prefix):
    state = {name: value for name, value in vit().state_dict().items() if not name.startswith("head.")}
    for name in [name for name in state if ".qkv." in name]:
        thirds = zip(("query", "key", "value"), state.pop(name).chunk(3), strict=True)
        state |= {name.replace("qkv", part): value for part, value in thirds}
    state = renamed(
        state,
        *[("norm.", "encoder.encoder_norm."), ("blocks.", "encoder.layer."), ("attn.proj", "attn.out")],
        *[("norm1", "attention_norm"), ("norm2", "ffn_norm"), ("mlp.", "ffn."), ("cls_", "embeddings.cls_")],
        *[("patch_embed.proj", "embeddings.patch_embeddings"), ("pos_embed", "embeddings.position_embeddings")],
    )
    state, read = {prefix + name: value for name, value in state.items()}, stirred(nn.Linear(WIDTH, 3 * WIDTH))
    if not prefix.startswith("visual."):
        return Built(state, class_token, lambda x: class_token(x).repeat(1, 3))
    state |= under("contrastive_bert.text_encoder.", bert()) | under("contrastive_bert.fc.", read)
    return Built(
        state | under("textual.output.", nn.Linear(2, 2)),
        class_token,
        lambda x: class_token(x).repeat(1, 3),
        lambda tokens: read(bert()(**tokens).pooler_output),
        lambda state: {"model": state},
    )


def ptunifier():
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    clip = stirred(transformers.CLIPVisionModel(transformers.CLIPVisionConfig(image_size=32, patch_size=16, **sizes)))
    state = renamed(clip.state_dict(), ("vision_model.", ""))
    for name in [name for name in state if ".q_proj." in name]:
        fused = torch.cat([state.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"])
        state[name.replace("q_proj.", "in_proj_")] = fused
    state = renamed(
        state,
        *[("embeddings.patch_embedding", "conv1"), ("embeddings.position_embedding.weight", "positional_embedding")],
        *[("embeddings.", ""), ("pre_layrnorm", "ln_pre"), ("post_layernorm", "ln_post"), ("layer_norm", "ln_")],
        *[("encoder.layers", "transformer.resblocks"), ("self_attn", "attn"), ("fc1", "c_fc"), ("fc2", "c_proj")],
    )
    state = {f"vision_encoder.visual.{name}": value for name, value in state.items()}
    state |= under("vision_encoder.ln_final.", nn.LayerNorm(2)) | under("language_encoder.", bert("Roberta"))
    return Built(state, lambda x: clip(x).pooler_output, wrap=lambda state: {"state_dict": state})


MEDVLP = {
    "convirt": convirt,
    "gloria": gloria,
    "medclip-r50": partial(medclip, False),
    "medclip-vit": partial(medclip, True),
    "medklip": medklip,
    "m-flag": m_flag,
    "mgca-r50": partial(mgca, False),
    "mgca-vit": partial(mgca, True),
    "mrm": mrm,
    "refers": partial(refers, "visual.vit.transformer."),
    "refers official": partial(refers, ""),
    "refers official, with transformer.": partial(refers, "transformer."),
    "ptunifier": ptunifier,
}

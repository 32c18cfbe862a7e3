"""Image encoders that timm and transformers build. They use their own architectures, and no hub code."""

import math
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

from medbench.errors import MedbenchError, first_line, is_out_of_memory, listing, missing_package

_LOADS_FILES = ("pretrained", "checkpoint", "cache")  # how those of timm's arguments begin that name other files


class _Encoder(nn.Module):
    """Gives "pooled" features, "tokens", or the last feature map, flattened, as its "stages"."""

    def __init__(self, model: nn.Module, output: str) -> None:
        super().__init__()
        self.model, self.output = model, output

    def feature_map(self, x: torch.Tensor) -> torch.Tensor:
        """Return (batch, channels, height, width), or a transformer's (batch, tokens, width)."""
        raise NotImplementedError

    def pooled(self, x: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.output == "pooled":
            return self.pooled(x)
        features = self.feature_map(x)
        if self.output == "tokens":
            return features.flatten(2).transpose(1, 2) if features.ndim == 4 else features
        if features.ndim == 3:  # any class tokens come before the patches
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        return features


class _Timm(_Encoder):
    def feature_map(self, x: torch.Tensor) -> torch.Tensor:
        features = self.model.forward_features(x)
        return features.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else features

    def pooled(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)


class _Transformers(_Encoder):
    def feature_map(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=x).last_hidden_state

    def pooled(self, x: torch.Tensor) -> torch.Tensor:
        outputs = self.model(pixel_values=x)
        if (last := outputs.last_hidden_state).ndim == 3:
            return torch.cat([last[:, 0], last[:, 1:].mean(1)], 1)
        pooled = getattr(outputs, "pooler_output", None)
        return last.mean((2, 3)) if pooled is None else pooled.flatten(1)


def encoder(library: str, config: dict[str, Any], output: str, weights: Path | None) -> nn.Module:
    try:
        package = import_module(library)
    except ImportError:
        raise missing_package(library, "hf") from None
    try:
        if library == "timm":
            return _Timm(_of_timm(package, config, weights), output)
        return _Transformers(_of_transformers(package, config, weights), output)
    except Exception as error:  # each has many
        if isinstance(error, MedbenchError) or is_out_of_memory(error):
            raise
        raise MedbenchError(
            f"{library} {package.__version__} cannot build this model ({first_line(error)}). Choose another."
        ) from error


def _of_timm(timm: Any, config: dict[str, Any], weights: Path | None) -> nn.Module:
    if (architecture := config["architecture"]) not in timm.list_models():
        raise ValueError(f"it has no architecture {architecture!r}")
    arguments = {
        name: value for name, value in config.get("model_args", {}).items() if not name.startswith(_LOADS_FILES)
    }
    # It is built with its stored classifier, since timm would otherwise pass over any weight that the file lacks.
    classes = {"num_classes": config.get("num_classes", 0)}
    source = {"file": weights and str(weights), "source": "", "custom_load": False}
    described = config.get("pretrained_cfg", {}) | source | classes
    known = timm.models.PretrainedCfg.__dataclass_fields__
    described = {name: value for name, value in described.items() if name in known}
    model = timm.create_model(architecture, bool(weights), described, **arguments | classes)
    model.reset_classifier(0)
    return model


def _of_transformers(transformers: Any, config: dict[str, Any], weights: Path | None) -> nn.Module:
    # A masked autoencoder would hide patches at random.
    settings = transformers.AutoConfig.for_model(**config | ({"mask_ratio": 0.0} if "mask_ratio" in config else {}))
    missing: list[str] = []
    if weights is None:
        model = transformers.AutoModel.from_config(settings, trust_remote_code=False)
    else:
        from safetensors.torch import load_file

        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # it would list the classifier's weights as unused
        try:
            model, loading = transformers.MODEL_MAPPING[type(settings)].from_pretrained(
                None, config=settings, state_dict=load_file(weights), output_loading_info=True
            )
        finally:
            transformers.logging.set_verbosity(verbosity)
        missing = [name for name in loading["missing_keys"] if not name.startswith("pooler.")]
    if missing:
        raise MedbenchError(f"{weights} lacks the weights {listing(sorted(missing))}. Download it again.")
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise MedbenchError(f"A {config['model_type']} does not encode images. Choose an image model.")
    return model.float()

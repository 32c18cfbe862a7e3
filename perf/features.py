"""What the feature cache and bfloat16 save, and the memory of retrieval over 50,000 × 50,000 pairs."""

import os
import shutil
import time

import numpy as np
from safetensors.numpy import save_file

from medbench import Run, Unavailable, score, settings, stages
from medbench.porting.timing import peak_megabytes

PARTS = ("cache", "bfloat16", "retrieval")
TARGET = "Features. Targets: cached, 10 times as fast; in bfloat16, 1.8 times as fast; retrieval under 1,000 MB."
_PAIRS, _WIDTH = 50_000, 512


def measure(part: str) -> list[dict[str, object]]:
    return [{"part": part} | {"cache": _cache, "bfloat16": _bfloat16, "retrieval": _retrieval}[part]()]


def _cache() -> dict[str, object]:
    """Whole inference stages of a ResNet-50's probe on the phantom, each with its search over six settings."""
    import torchvision

    root = settings.runs_folder()
    os.environ["MEDBENCH_CACHE"] = str(root / "cache")
    weights = torchvision.models.resnet50().state_dict()
    save_file({name: tensor.numpy() for name, tensor in weights.items()}, root / "resnet50.safetensors")
    run = Run("benchx", dataset="phantom", model=root / "resnet50.safetensors")
    stages.infer(run.but(limit=2))  # so that neither side pays for imports
    others = [run.but(seed=1), run.but(seed=2, fraction=10), run.but(seed=3, fraction=1)]
    stages.infer(run)
    cached = sum(map(_seconds, others))
    recomputed = 0.0
    for each in others:
        shutil.rmtree(root / "cache" / "features")
        shutil.rmtree(each.folder)
        recomputed += _seconds(each)
    return {
        "peer s": recomputed,
        "seconds": cached,
        "ratio": recomputed / cached,
        "met": recomputed >= 10 * cached,
    }


def _bfloat16() -> dict[str, object]:
    """The inference stage of a probe on a ViT of DINOv2-small's size, with random weights, against float32."""
    import transformers

    root = settings.runs_folder()
    os.environ["MEDBENCH_CACHE"] = str(root / "cache")
    design = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224, patch_size=14)
    transformers.Dinov2Model(design).save_pretrained(root / "vit")
    plain = Run(dataset="phantom", model=root / "vit", input_size=224, epochs=1)
    try:
        mixed = plain.but(precision="bfloat16")
    except Unavailable as error:
        print(error)
        return {"met": None}
    for each in (plain, mixed):
        stages.infer(each.but(limit=2, input_size=28))  # so that neither side pays for imports
    peer, ours = _seconds(plain), _seconds(mixed)
    return {"peer s": peer, "seconds": ours, "ratio": peer / ours, "met": peer >= 1.8 * ours}


def _seconds(run: Run) -> float:
    start = time.perf_counter()
    stages.infer(run)
    return time.perf_counter() - start


def _retrieval() -> dict[str, object]:
    rng = np.random.default_rng(0)
    images, reports = rng.standard_normal((2, _PAIRS, _WIDTH), np.float32)
    start = time.perf_counter()
    score(rng.integers(5, size=_PAIRS), (images, reports), "retrieval")
    return {"seconds": time.perf_counter() - start, "peak MB": peak_megabytes(), "met": peak_megabytes() < 1000}

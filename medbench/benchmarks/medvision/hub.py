"""A vision-language model that transformers runs, from a hub name or a folder."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medbench import files, settings
from medbench.benchmarks.medvision.journal import Answer
from medbench.benchmarks.medvision.parameters import OPEN_TOKENS, MedVisionParameters
from medbench.benchmarks.medvision.prompts import Space
from medbench.errors import MedbenchError, first_line, missing_package
from medbench.medvision.scorer.failures import LENGTH
from medbench.models.hub_files import access_refused, current_commit

FRAMEWORK = "transformers"
_MOST_ROUNDS = 4
_TEXTS = (".json", ".jinja", ".txt", ".model")


def version() -> str:
    try:
        return metadata.version(FRAMEWORK)
    except metadata.PackageNotFoundError:
        raise missing_package(FRAMEWORK, "hf") from None


def revision(name: str) -> str:
    """Return what identifies the weights: a hub model's commit, or a digest of a folder's files."""
    if (folder := Path(name).expanduser()).is_dir():
        # Subfolders may hold chat templates and tokenizers, but their weights are a training's earlier checkpoints.
        inner = (path for path in folder.glob("[!.]*/[!.]*") if path.suffix in _TEXTS)
        paths = [path for path in sorted([*folder.glob("[!.]*"), *inner]) if path.is_file()]
        digests = [files.remembered_checksum(path, settings.cache_folder() / "checksums") for path in paths]
        # An adapter's folder holds only what is added to another model.
        base = files.read_json(folder / "adapter_config.json").get("base_model_name_or_path")
        if isinstance(base, str) and base and Path(base).resolve() != folder.resolve():
            digests.append(revision(base))
        return files.fingerprint(digests)
    return current_commit(name)


class HubModel:
    def __init__(self, params: MedVisionParameters, revision: str) -> None:
        """A hub model is loaded at the `revision` in the run's key, even if the hub has moved on since."""
        self.backend = params.open_backend()
        folder = Path(params.model_name).expanduser()
        self._name, self._params = str(folder) if folder.is_dir() else params.model_name, params
        self._pinned = {} if folder.is_dir() else {"revision": revision}
        self._processor = self._load("AutoProcessor")
        images = getattr(self._processor, "image_processor", None)
        if images is None or not getattr(self._processor, "chat_template", None):
            raise MedbenchError(f"{self._name} takes no images in a chat. Choose a vision-language model.")
        # Tiles show one image at two scales, and a prompt can state only one.
        for switch in ("do_image_splitting", "crop_to_patches", "do_pan_and_scan"):
            if hasattr(images, switch):
                setattr(images, switch, False)
        self._seen = cache(lambda space: size_seen(images, space))
        self.parameters: int | None = None

    def view(self, space: Space) -> Space:
        return self._seen((self._params.size, self._params.size) if self._params.size else space)

    def answers(self, asks: Iterable[tuple[str, str, Image.Image]]) -> Iterator[tuple[str, Answer]]:
        """Greedy, and one at a time."""
        device, precision = self._params.device, self._params.precision
        dtype = precision if device == "cpu" or precision != "float32" else "auto"
        model = self._load("AutoModelForImageTextToText", dtype=dtype).to("npu" if device == "ascend" else device)
        self.parameters = model.num_parameters()
        limit, endings = self._params.max_tokens or OPEN_TOKENS, np.ravel(model.generation_config.eos_token_id).tolist()
        for key, prompt, image in asks:
            chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
            text = self._processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            # A template that writes the first token itself must not get a second.
            first = getattr(self._processor.tokenizer, "bos_token", None)
            special = {"add_special_tokens": False} if first and text.startswith(first) else {}
            inputs = self._processor(text=text, images=[image], return_tensors="pt", **special)
            tokens = model.generate(
                **inputs.to(model.device, dtype=model.dtype), max_new_tokens=limit, do_sample=False
            )[0]
            new = tokens[1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1] :]
            finish = LENGTH if len(new) >= limit and int(new[-1]) not in endings else "stop"
            yield key, Answer(self._processor.decode(new, skip_special_tokens=True), finish_reason=finish)

    def _load(self, kind: str, **options: Any) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(
                self._name, trust_remote_code=False, **self._pinned, **options
            )
        except Exception as error:  # each architecture fails in its own way
            raise access_refused(self._name, error) or MedbenchError(
                f"transformers cannot load {self._name} ({first_line(error)}). A model that needs code of its own can "
                "be served, and asked as openai:MODEL."
            ) from error


def size_seen(image_processor: Any, space: Space) -> Space:
    """A size near `space` that the processor neither scales nor crops, found by giving it blank pictures."""
    for _ in range(_MOST_ROUNDS):
        output = image_processor(images=[Image.new("RGB", space[::-1])])
        if "image_grid_thw" in output:
            height, width = np.asarray(output["image_grid_thw"])[0, 1:] * image_processor.patch_size
        elif (pixels := np.asarray(output.get("pixel_values", ()))).ndim >= 4 and pixels.shape[-3] == 3:
            height, width = pixels.shape[-2:]
        else:
            break
        if space == (space := (int(height), int(width))):
            return space
    raise MedbenchError(
        f"The size at which {type(image_processor).__name__} shows an image cannot be told, so no pixel size can be "
        "stated. Serve the model, and ask it as openai:MODEL with its size."
    )

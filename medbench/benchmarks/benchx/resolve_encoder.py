"""Which encoder `model` means, found without running any."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from medbench import files
from medbench.benchmarks.benchx import recipes
from medbench.benchmarks.benchx.parameters import SMALL, UNTRAINED, BenchXParameters
from medbench.data.cases import Split
from medbench.errors import MedbenchError, listing
from medbench.io.archive import Archive
from medbench.io.text import tidy
from medbench.models import custom
from medbench.models.backbones import Pretrained, built_by_library
from medbench.models.factory_weights import weights_digest
from medbench.models.pretrained.api import Source, identify
from medbench.training.features import Rows
from medbench.user_code import short_name, source_checksums

PHRASES, STORED = "phrases", "stored"  # where texts' features come from, unless that is a pretrained encoder
NO_PROMPTS = 'Precomputed embeddings cannot embed a prompt. Use transfer="linear".'


@dataclass(frozen=True)
class Choice:
    """`kind` is an `ImageEncoderConfig`'s. `find_identity` may be slow, and is called only when needed."""

    kind: str
    name: str
    find_identity: Callable[[], object] = lambda: None
    source: Source | None = None
    pretrained: Pretrained | None = None  # where a library builds it

    @cached_property
    def identity(self) -> object:
        """A value that changes with the encoder's code and weights."""
        return self.find_identity()

    @property
    def published_as(self) -> str:
        return self.source.mapping if self.source else self.name

    @property
    def knows_text(self) -> bool:
        """Whether it comes with a text encoder that shares its space."""
        if self.source is None:
            return self.name == SMALL
        image, text = self.source.image, self.source.text
        return bool(image and image.embedding_width and text and text.projected)


def model_of(params: BenchXParameters) -> str:
    return params.model if params.model != "auto" else recipes.PAPER_MODEL if params.recipe == "paper" else SMALL


def is_stored(model: str) -> bool:
    return model.lower().endswith(".npz")


def choose(params: BenchXParameters, side: int) -> Choice:
    """Return the run's encoder. `side` is that of the images for which a user's factory is called."""
    model = model_of(params)
    if model.lower() in (SMALL, UNTRAINED):
        return Choice("small", model.lower())
    if is_stored(model):
        return Choice("stored", Path(model).name, partial(files.checksum, Path(model).expanduser()))
    if not Path(model).exists() and custom.names_factory(model):
        return Choice("custom", short_name(model), partial(_factory_identity, params, side))
    if not params.mapping and (found := built_by_library(model)):
        found.at(found.fixed_side or side).require(params.backend)
        return Choice("library", found.name, lambda: found.checksum, pretrained=found)
    source = identify(model, params.mapping)
    if source.image is None:
        raise MedbenchError(f"{source.name} encodes only text. Give it as text_model, and an image encoder as model.")
    # Two people's best.ckpt are not one encoder.
    name = f"{source.name}-{source.checksum[:6]}" if Path(model).expanduser().exists() else source.name
    return Choice("pretrained", name, lambda: [source.checksum, source.mapping], source)


def _factory_identity(params: BenchXParameters, side: int) -> object:
    return [source_checksums(params.model), weights_digest(params.backend, params.model, (3, side, side), 0)]


def tokenizer_identity(tokenizer: str | None) -> object:
    """Return a hub name, or the checksums of local files."""
    if tokenizer is None or not (path := Path(tokenizer).expanduser()).exists():
        return tokenizer
    folder, patterns = path if path.is_dir() else path.parent, ("tokenizer*.json", "vocab.*", "merges.txt")
    found = {path, *(each for pattern in patterns for each in folder.glob(pattern))}
    return [files.checksum(each) for each in sorted(found) if each.is_file()]


def text_identity(source: Source, tokenizer: str | None) -> object:
    return [source.checksum, tokenizer_identity(tokenizer or source.tokenizer)]


def text_source(name: str) -> Source:
    source = identify(name)
    if source.text is None:
        raise MedbenchError(f"{source.name} has no text encoder. Give a BERT or a RoBERTa as text_model.")
    return source


class Embeddings:
    """A user's .npz file of `ids`, their `images`' features and, for retrieval, perhaps their `reports`'."""

    def __init__(self, model: str) -> None:
        self.path = Path(model).expanduser()
        archive = Archive(self.path, files.checksum(self.path))
        if not {"ids", "images"} <= set(archive.names):
            raise MedbenchError(f"{self.path} holds [{listing(archive.names)}]. It needs the arrays ids and images.")
        names = [
            name.decode() if isinstance(name, bytes) else str(name) for name in archive.read("ids").ravel().tolist()
        ]
        self.places = {tidy(name): at for at, name in enumerate(names)}
        if repeated := [name for at, name in enumerate(names) if self.places[tidy(name)] != at]:
            raise MedbenchError(f"{self.path} repeats the ids {listing(repeated)}. Give each case once.")
        self.arrays: dict[str, np.ndarray] = {
            name: archive.read(name) for name in ("images", "reports") if name in archive.names
        }
        for name, array in self.arrays.items():
            if array.ndim < 2 or len(array) != len(names) or array.dtype.kind not in "iuf":
                raise MedbenchError(
                    f"{self.path}: {name} is {array.dtype} shaped {array.shape}. Give numbers, in a row for each of "
                    f"the {len(names)} ids."
                )
        if (reports := self.arrays.get("reports")) is not None and reports.shape[1:] != self.arrays["images"].shape[
            1:2
        ]:
            raise MedbenchError(f"{self.path}: images and reports must both be (cases, width), with one width.")

    def rows(self, split: Split, name: str = "images") -> Rows:
        if name not in self.arrays:
            raise MedbenchError(f"{self.path} has no array {name}, which this model needs. Add it.")
        if absent := [case for case in map(str, split.ids) if case not in self.places]:
            raise MedbenchError(
                f"{self.path} lacks {len(absent)} of the cases: {listing(absent)}. Its own ids are like "
                f"{listing(self.places, 2)}; use the dataset's."
            )
        places = np.array([self.places[str(case)] for case in split.ids])

        def features(rows: np.ndarray) -> np.ndarray:
            block = np.asarray(self.arrays[name][places[rows]], np.float32)
            if (wrong := ~np.isfinite(block.reshape(len(block), -1)).all(axis=1)).any():
                raise MedbenchError(f"{self.path}: {name} is NaN or infinite for {listing(split.ids[rows][wrong])}.")
            return block

        return features

"""Frozen encoders' features, computed once and kept on disk."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from medbench import backends, files, settings
from medbench.backends.base import Backend, Network
from medbench.backends.compact import Input
from medbench.data.cases import Images
from medbench.errors import MedbenchError
from medbench.io.archive import DAMAGE
from medbench.source_code import code_digest
from medbench.training.batches import in_batches
from medbench.training.vision import ImageEncoderConfig, Jitter

Rows = Callable[[np.ndarray], np.ndarray]  # from rows of a split to their features
_PIXELS_PER_BATCH, _MOST_PER_BATCH = 400_000, 64
_BYTES_PER_SHARD, _MOST_PER_SHARD = 200_000_000, 4096


def runtime_of(backend: Backend) -> list[object]:
    """Return what bears on a network's outputs beside its weights and its inputs, for a cache's key."""
    version = backends.framework_version(backend.name)
    return [backend.name, version, backend.device, backend.threads, backend.precision, code_digest(type(backend))]


class FeatureCache:
    """One encoder's features, in a folder of memory-mapped shards. An interruption loses at most one shard."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.reused = folder, 0

    @classmethod
    def shared(cls, backend: Backend, *identity: object) -> "FeatureCache":
        """Return the cache of all runs whose encoder has this identity."""
        key = files.fingerprint(identity, runtime_of(backend), code_digest(__name__))
        return cls(settings.cache_folder() / "features" / key[:32])

    def rows(self, inputs: list[bytes] | int, encode: Rows, block: int) -> Rows:
        """Return a reader of the inputs' features. Those that the cache lacks are encoded, `block` rows at a time.

        `inputs` holds a 16-byte digest of each, or is their number if the cache serves these inputs alone.
        """
        digests = [row.to_bytes(16) for row in range(inputs)] if isinstance(inputs, int) else inputs
        with files.locked(self.folder / ".lock", "encoding these inputs"):
            files.remove_partials(self.folder)
            known = self._index()
            missing = list({digest: row for row, digest in enumerate(digests) if digest not in known}.values())
            self.reused += len(digests) - len(missing)
            if missing:
                for rows, features in _shards(np.array(missing), encode, block):
                    self._write([digests[row] for row in rows], features)
                known = self._index()
        places = [known[digest] for digest in digests]
        return lambda rows: np.array([places[row][0][places[row][1]] for row in rows], np.float32)

    def _write(self, digests: list[bytes], blocks: list[np.ndarray]) -> None:
        shard = np.empty(len(digests), [("digest", "V16"), ("features", blocks[0].dtype, blocks[0].shape[1:])])
        shard["digest"] = digests
        np.concatenate(blocks, out=shard["features"])
        name = f"{files.array_digest(shard['digest'])[:16]}.npy"
        with files.atomic(self.folder / name) as partial, partial.open("wb") as file:
            np.save(file, shard, allow_pickle=False)

    def _index(self) -> dict[bytes, tuple[np.ndarray, int]]:
        """Return each digest's shard and its place in it. A damaged shard is removed, and so is computed again."""
        known: dict[bytes, tuple[np.ndarray, int]] = {}
        for path in sorted(self.folder.glob("*.npy")):
            try:
                shard = np.load(path, mmap_mode="r", allow_pickle=False)
                features = shard["features"]
                known |= {digest: (features, at) for at, digest in enumerate(shard["digest"].tolist())}
            except (*DAMAGE, IndexError):
                path.unlink(missing_ok=True)
        return known


def _shards(rows: np.ndarray, encode: Rows, block: int) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield the rows of each shard, with their features in blocks."""
    first, blocks = 0, []
    with tqdm(desc="encoding", total=len(rows), unit="case", leave=False, delay=2, mininterval=1) as bar:
        for start in range(0, len(rows), block):
            blocks.append(encode(rows[start : start + block]))
            bar.update(len(blocks[-1]))
            end = start + len(blocks[-1])
            full = end - first >= _MOST_PER_SHARD or (len(blocks) + 1) * blocks[0].nbytes > _BYTES_PER_SHARD
            if full or end == len(rows):
                yield rows[first:end], blocks
                first, blocks = end, []


class Extractor:
    """Gives an image encoder's features. `build` is called only if some image has to be encoded."""

    def __init__(
        self, backend: Backend, vision: ImageEncoderConfig, build: Callable[[], Network], cache: FeatureCache | None
    ) -> None:
        self.backend, self.vision, self.build, self.cache = backend, vision, build, cache
        self.computed = 0

    @cached_property
    def _predictor(self) -> Callable[[Input], np.ndarray]:
        return self.backend.predictor(self.build())

    def encode(self, images: np.ndarray, jitter: Jitter | None = None, rng: object = None) -> np.ndarray:
        """Return each image's features. Where it has several views, their tokens follow one another."""
        batch = self.vision.batch(images, jitter, rng)
        size = min(_MOST_PER_BATCH, max(2, _PIXELS_PER_BATCH // self.vision.side**2))
        features = np.concatenate(
            list(
                in_batches(
                    lambda rows: self._predictor(replace(batch, values=batch.values[rows])), len(batch.values), size
                )
            )
        )
        if not np.isfinite(features).all():
            raise MedbenchError("The encoder's output is not finite for some images. Check its weights.")
        if self.vision.rounded:
            limit = np.finfo(np.float16).max
            features = features.clip(-limit, limit).astype(np.float16).astype(np.float32)
        self.computed += len(images)
        return features.reshape(len(images), -1, *features.shape[2:])

    def rows(self, images: Images) -> Rows:
        if self.cache is None:
            return lambda rows: self.encode(images[rows])
        dtype = np.dtype(np.float16 if self.vision.rounded else np.float32)
        size = dtype.itemsize * self.vision.views * sum(int(np.prod(shape)) for shape in self.vision.shapes)
        block = min(_MOST_PER_BATCH, max(1, _BYTES_PER_SHARD // size))
        return self.cache.rows(digests_of(images), lambda rows: self.encode(images[rows]).astype(dtype), block)


def shared_features(
    backend: Backend, identity: object, encode: Callable[[Images], np.ndarray], block: int, record: dict[str, Any]
) -> Callable[[Images], Rows]:
    """Return a reader of any images' features, which all runs with this identity share. It counts them in `record`."""
    cache, counts = FeatureCache.shared(backend, identity), record.setdefault("features", {"computed": 0, "reused": 0})

    def features(images: Images) -> Rows:
        def computed(rows: np.ndarray) -> np.ndarray:
            if not np.isfinite(block := encode(images.subset(rows))).all():
                raise MedbenchError("The encoder's output is not finite for some images. Check its weights.")
            counts["computed"] += len(rows)
            return block

        rows = cache.rows(digests_of(images), computed, block)
        counts["reused"] = cache.reused
        return rows

    return features


def digests_of(images: Images) -> list[bytes]:
    shape = str(images.shape).encode()
    return [hashlib.sha256(shape + image.tobytes()).digest()[:16] for block in images.blocks() for image in block]

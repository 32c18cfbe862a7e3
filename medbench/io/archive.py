"""Reading arrays from an .npz file without unpickling, and without holding large ones in memory."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from tqdm import tqdm

from medbench import files, settings
from medbench.errors import MedbenchError, first_line

LARGEST_IN_MEMORY_BYTES = 64_000_000
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError, OSError)


class Archive:
    """An .npz file. Large members are extracted to the cache once, and memory-mapped from then on."""

    def __init__(self, path: Path, checksum: str) -> None:
        self.path = path
        self.cache = settings.cache_folder() / "arrays" / checksum
        with self._opened() as archive:
            # The zip's index has no checksum, and damage there could silently rename or swallow a member.
            for member in archive.infolist():
                archive.open(member).close()
                if b"PK\1\2" in member.comment + member.extra:
                    raise ValueError("its index is damaged")
            self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def read(self, name: str) -> np.ndarray:
        with self._opened() as archive:
            member = archive.getinfo(f"{name}.npy")
            self._check_header(archive, member)
            if member.file_size <= LARGEST_IN_MEMORY_BYTES:
                with archive.open(member) as stream:
                    return np.lib.format.read_array(stream, allow_pickle=False)
            with cached_array(self.cache / member.filename, member.file_size) as partial:
                if partial:
                    progress = tqdm(desc=name, total=member.file_size, unit="B", unit_scale=True, leave=False)
                    with archive.open(member) as stream, partial.open("wb") as file, progress:
                        while chunk := stream.read(1 << 22):
                            progress.update(file.write(chunk))
        return map_array(self.cache / member.filename)

    def _check_header(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        with archive.open(member) as stream:
            old = np.lib.format.read_magic(stream) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if dtype.hasobject:
                raise MedbenchError(
                    f"{self.path}: {member.filename} holds pickled Python objects, which could run code when loaded. "
                    "Save it as a plain array of numbers or strings."
                )
            if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
                raise ValueError(f"{member.filename} does not hold the {shape} array that it declares")

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except DAMAGE as error:
            raise MedbenchError(
                f"{self.path} is corrupt, truncated or not an .npz file ({first_line(error)}). "
                "Copy or download it again, or save it again with numpy.savez."
            ) from error


@contextmanager
def cached_array(target: Path, size: int) -> Iterator[Path | None]:
    """Yield the path to write `target` to, or None if an earlier call already did."""
    with files.locked(target.parent / ".lock", f"preparing {target.parent}"):
        if target.exists():
            yield None
            return
        files.remove_partials(target.parent)
        require_space(target, size)
        with files.atomic(target) as partial:
            yield partial


def map_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except DAMAGE as error:
        raise MedbenchError(f"The cached array {path} is damaged. Delete it, and it will be made again.") from error


def require_space(target: Path, size: int) -> None:
    free = shutil.disk_usage(target.parent).free
    if size > free:
        raise MedbenchError(
            f"{target.name} needs {size / 1e9:.1f} GB in {target.parent}, which has {free / 1e9:.1f} GB free. "
            "Free some space or set MEDBENCH_CACHE to a larger disk."
        )

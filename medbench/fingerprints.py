"""A digest of a live object: its code, the values that it reads, and the functions that it calls.

Libraries count by name and version. Comments, docstrings and line numbers do not count.
"""

import dis
import hashlib
import importlib
import logging
import os
import re
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from medbench import files
from medbench.settings import PACKAGE

_PLAIN = (type(None), bool, int, float, complex, range, slice, type(...), re.Pattern)
_OPAQUE_CALLS = {"globals", "eval", "exec", "input", "__import__"}  # what they read cannot be seen in the code
_NOT_OF_A_CLASS = {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_OF_A_CELL = ("_params", "_cells", "_buffers", "_forward_hook", "_forward_pre_hook", "training")


def fingerprint(value: object) -> str | None:
    """Return a digest that changes whenever the object's behaviour may, or None if that cannot be told."""
    try:
        return _Walk().digest(value)
    except Exception:  # an object's own hooks may raise anything
        return None


@cache
def is_library(file: str) -> bool:
    """Tell whether the file belongs to Python, to an installed package or to medbench."""
    roots = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.getusersitepackages(), str(PACKAGE)]
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return (
        file.startswith("<frozen") or bool(installed) or any(path.is_relative_to(Path(top).resolve()) for top in roots)
    )


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[object, str]] = {}  # each object is kept, so that its id is not used again

    def digest(self, value: Any) -> str:
        if id(value) not in self.seen:
            self.seen[id(value)] = value, f"within {getattr(value, '__qualname__', type(value).__name__)}"
            self.seen[id(value)] = value, hashlib.sha256(self._content(value)).hexdigest()
        return self.seen[id(value)][1]

    def _joined(self, *parts: object) -> bytes:
        return " ".join(map(self.digest, parts)).encode()

    def _content(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value).encode()
        if kind is bytes:
            return b"bytes" + value
        if kind is str or isinstance(value, PurePath):
            # Code that names a file may well read it.
            return repr((value, os.path.isfile(value) and files.checksum(Path(value)))).encode()  # noqa: PTH113
        if kind in (tuple, list):
            return kind.__name__.encode() + self._joined(*value)
        if kind in (dict, MappingProxyType):
            return b"dict" + self._joined(*value.items())
        if kind in (set, frozenset):
            return b"set" + " ".join(sorted(map(self.digest, value))).encode()
        return self._joined(kind.__name__, *self._parts(value))

    def _parts(self, value: Any) -> Collection[object]:
        if isinstance(value, ModuleType):
            return _attributes(value, [name for name in vars(value) if not name.startswith("__")])
        if isinstance(value, CodeType):
            steps = [(each.opname, each.argval) for each in dis.get_instructions(value) if each.opname != "NOP"]
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_exceptiontable)
            return [*arguments, *steps]
        if name := _library_name(value):
            return name
        if isinstance(value, FunctionType):
            return list(_function(value))
        if isinstance(value, type):
            own = {name: member for name, member in vars(value).items() if name not in _NOT_OF_A_CLASS}
            return value.__name__, value.__bases__, own
        if isinstance(value, property | cached_property):
            return [getattr(value, name, None) for name in ("fget", "fset", "func")]
        if isinstance(value, logging.Logger):
            return [value.name]
        if (array := _array(value)) is not None:
            content = array.tolist() if array.dtype.hasobject else files.array_digest(array)
            return content, getattr(value, "requires_grad", None)
        if _base_class(value, "mindspore.ops.primitive", "Primitive"):
            return type(value), vars(value)
        if base := _base_class(value, "mindspore.nn.cell", "Cell"):
            # Its other attributes hold times and counters.
            idle = set(vars(base())) - set(_OF_A_CELL)
            return type(value), {name: member for name, member in vars(value).items() if name not in idle}
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return type(value), recipe
        return [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]


def _base_class(value: object, module: str, name: str) -> type | None:
    return next((kind for kind in type(value).__mro__ if (kind.__module__, kind.__name__) == (module, name)), None)


def _array(value: Any) -> Any:
    """Return the values of an array or of either framework's tensor, and None for anything else."""
    packages = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    if ("torch", "Tensor") in packages:
        tensor = value.detach().cpu()
        return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    if ("mindspore", "Tensor") in packages:
        return value.asnumpy()
    return value if ("numpy", "ndarray") in packages else None


def _version(module: ModuleType | None) -> tuple[str, str] | None:
    """Return a library's name and version, and None for a module of the user's."""
    if module is None or module.__name__ == "__main__":
        return None
    top = sys.modules.get(module.__name__.partition(".")[0], module)
    file = getattr(top, "__file__", None)
    if top.__name__ in sys.stdlib_module_names or (file and is_library(file)):
        return module.__name__, str(vars(top).get("__version__"))
    return None


def _library_name(value: Any) -> tuple[object, ...] | None:
    """Return the name of a library's class or function. One that a library made from a user's has none."""
    if not isinstance(value, type | FunctionType) or not (version := _version(sys.modules.get(value.__module__))):
        return None
    made = isinstance(value, FunctionType) and "<locals>" in value.__qualname__
    return None if made else (version, value.__qualname__)


def _attributes(module: ModuleType, names: Collection[str]) -> tuple[object, ...]:
    """Return those of a user's module's attributes that some code names, or a library's version."""
    if version := _version(module):
        return version
    return tuple((name, value) for name, value in sorted(vars(module).items()) if name in names)


def _function(function: FunctionType) -> Iterator[object]:
    yield function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents
    if is_library(function.__code__.co_filename):
        return
    steps = list(_instructions(function.__code__))
    words = {each.argval for each in steps if isinstance(each.argval, str)}
    read = {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    if (read - set(function.__globals__)) & _OPAQUE_CALLS:
        raise TypeError("it reads variables by their names")
    values = [(name, function.__globals__[name]) for name in sorted(read & set(function.__globals__))]
    for name in (each.argval for each in steps if each.opname == "IMPORT_NAME"):
        with suppress(ImportError):
            values.append((name, importlib.import_module(name)))
    for name, value in values:
        yield name, _attributes(value, words) if isinstance(value, ModuleType) else value
    if words & {"environ", "getenv"}:
        yield [(name, os.environ[name]) for name in sorted(words & set(os.environ))]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)

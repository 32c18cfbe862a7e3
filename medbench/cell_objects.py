"""Objects that a user gives as parameters, as from a notebook's cell.

Each is kept in this process under a reference that holds its fingerprint. So parameters stay text, and the rest of
medbench treats the object as it does "file.py:name".
"""

import copy
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from medbench.errors import MedbenchError, first_line
from medbench.fingerprints import fingerprint

_REFERENCE = re.compile(r"(unknown-)?[0-9a-f]{24}/cell:[\w()=.+ -]+")
_DIGITS = 24
_objects: dict[str, Any] = {}
_left_as: dict[int, str] = {}  # each object's reference after medbench last ran it


def is_held(reference: object) -> bool:
    return isinstance(reference, str) and bool(_REFERENCE.fullmatch(reference))


def is_traceless(reference: object) -> bool:
    """Tell whether the object has no fingerprint, so that its reference is one that no stored run has."""
    return is_held(reference) and str(reference).startswith("unknown-")


def is_module(value: object) -> bool:
    """Tell whether this is an instance of either framework's base class of layers."""
    return any(kind.__module__ in ("torch.nn.modules.module", "mindspore.nn.cell") for kind in type(value).__mro__)


def hold(value: object) -> str:
    """Keep the object, and return its reference. A module is copied, so that training it elsewhere changes no run."""
    value = copied(value)
    _objects[reference := _reference(value)] = value
    return reference


def copied(value: Any) -> Any:
    """Return a copy of a framework's module, and anything else as it is."""
    try:
        return copy.deepcopy(value) if is_module(value) else value
    except Exception as error:  # it may hold anything
        cause = f"The {type(value).__name__} cannot be copied ({first_line(error)}), and medbench never changes yours."
        raise MedbenchError(f"{cause} Give its class, or a function that builds it.") from error


def held(reference: str) -> Any:
    if reference not in _objects:
        name = reference.rpartition(":")[2]
        raise MedbenchError(f'{name} was defined in another process. Give the object again, or "file.py:{name}".')
    return _objects[reference]


def renewed(reference: str) -> str:
    """Return the reference under which the object may run now, and refuse one that its user has changed."""
    value = held(reference)
    if is_traceless(reference) or (now := _reference(value)) == reference:
        return reference
    if now == _left_as.get(id(value)):  # it changes itself as it runs, as by keeping a log
        return hold(value)
    raise MedbenchError(
        f"{reference.rpartition(':')[2]}, or something that it uses, has changed since this Run was made. Make the Run "
        "again. To try several values, bind each with functools.partial."
    )


@contextmanager
def running(references: Iterable[str]) -> Iterator[None]:
    """Note how the block leaves these objects, so that their own changes are not taken for their user's."""
    intact = [
        value
        for reference in references
        if _reference(value := held(reference)) in (reference, _left_as.get(id(value)))
    ]
    try:
        yield
    finally:
        _left_as.update({id(value): _reference(value) for value in intact})


def name_of(value: Any) -> str:
    """Return a function's or a class's name, followed by any numbers that `functools.partial` has bound."""
    if isinstance(value, partial):
        bound = " ".join(f"{name}={each}" for name, each in value.keywords.items() if isinstance(each, int | float))
        return name_of(value.func).partition("(")[0] + (f"({bound})" if bound else "")
    return re.sub(r"\W", "", str(getattr(value, "__name__", type(value).__name__))) or "object"


def _reference(value: object) -> str:
    digest = fingerprint(value)
    return f"{digest[:_DIGITS] if digest else f'unknown-{uuid.uuid4().hex[:_DIGITS]}'}/cell:{name_of(value)}"

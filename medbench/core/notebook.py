"""Collecting a notebook's parameters."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import takewhile
from typing import Any

from medbench.core.parameters import OWN_CODE
from medbench.core.registry import get_benchmark
from medbench.errors import MedbenchError

_PAPERMILL_HEADING = "# Parameters\n"
_SYNONYMS = {"learningrate": "lr", "backbone": "model", "framework": "backend", "randomseed": "seed", "bs": "batchsize"}
_LEAST_LIKENESS = 0.82  # "folder" is 0.8 like "fold"


def parameters_in(namespace: Mapping[str, Any], own: Collection[str] = ()) -> dict[str, Any]:
    """The benchmark's parameters, and every name that papermill injected, since it only warns of a misspelt one.

    None stands for the benchmark's own default, so that one cell of parameters can serve every benchmark. A function
    counts only for the parameters that take one, since `parity` is the name of both. Those in `own` are left out.
    """
    known = get_benchmark(namespace.get("benchmark", "medmnist")).parameters.model_fields
    names = {"benchmark", *known}
    for name in _set_as_parameters(namespace.get("In", ())):
        if name not in {*names, *own} and (meant := _near_miss(name, names)):
            raise MedbenchError(
                f"Unknown parameter {name!r}. Did you mean {meant!r}? If it is a variable of your own, set it below "
                "the cell that makes the run."
            )
    for source in namespace.get("In", ()):
        if source.startswith(_PAPERMILL_HEADING):
            with suppress(SyntaxError):
                nodes = ast.walk(ast.parse(source))
                names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    given = {name: namespace[name] for name in sorted(names - {*own}) if name in namespace}
    given = {name: value for name, value in given.items() if name in ("model", *OWN_CODE) or not callable(value)}
    return {name: value for name, value in given.items() if value is not None or name not in known}


def _set_as_parameters(history: Sequence[str]) -> list[str]:
    """Return the names that a reader has set in the places where parameters go. Other cells hold their own variables.

    Those places are the cell that last set `benchmark`, any cells of nothing but constants that ran just before the
    current one, and the current one up to its call.
    """
    *earlier, current = map(_statements, history or [""])
    cells = [cell for cell in earlier if "benchmark" in _assigned(cell)][-1:]
    cells += takewhile(lambda cell: all(map(_is_constant, cell)) and "benchmark" not in _assigned(cell), earlier[::-1])
    cells.append(list(takewhile(lambda statement: "from_notebook" not in ast.dump(statement), current)))
    return [name for cell in cells for name in _assigned(cell)]


def _statements(source: str) -> list[ast.stmt]:
    """Return a cell's statements, without its imports."""
    with suppress(SyntaxError, ValueError):
        return [each for each in ast.parse(source).body if not isinstance(each, ast.Import | ast.ImportFrom)]
    return []


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Constant)


def _assigned(statements: list[ast.stmt]) -> list[str]:
    targets = [target for each in statements if isinstance(each, ast.Assign) for target in each.targets]
    targets += [each.target for each in statements if isinstance(each, ast.AnnAssign)]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _near_miss(name: str, parameters: Collection[str]) -> str | None:
    """Return the parameter that the name seems to mean. A plural, such as `seeds`, is a variable in its own right."""
    if name.removesuffix("s") in parameters:
        return None
    known = {each.replace("_", ""): each for each in sorted(parameters)}
    letters = re.sub("^(n|num|max)_|_", "", name.lower())
    close = get_close_matches(_SYNONYMS.get(letters, letters), known, 1, _LEAST_LIKENESS)
    close += [each for each in known if sorted(each) == sorted(letters)]
    return known[close[0]] if close else None

"""Collecting a notebook's parameters."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from medbench.core.parameters import OWN_CODE
from medbench.core.registry import get_benchmark

_PAPERMILL_HEADING = "# Parameters\n"


def parameters_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The benchmark's parameters, and every name that papermill injected, since it only warns of a misspelt one.

    None stands for the benchmark's own default, so that one cell of parameters can serve every benchmark. A function
    counts only for the parameters that take one, since `parity` is the name of both.
    """
    known = get_benchmark(namespace.get("benchmark", "medmnist")).parameters.model_fields
    names = {"benchmark", *known}
    for source in namespace.get("In", ()):
        if source.startswith(_PAPERMILL_HEADING):
            with suppress(SyntaxError):
                nodes = ast.walk(ast.parse(source))
                names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    given = {name: namespace[name] for name in sorted(names) if name in namespace}
    given = {name: value for name, value in given.items() if name in ("model", *OWN_CODE) or not callable(value)}
    return {name: value for name, value in given.items() if value is not None or name not in known}

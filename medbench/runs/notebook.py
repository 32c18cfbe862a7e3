"""Collecting a notebook's parameters."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from medbench.benchmarks import get_benchmark

_PAPERMILL_HEADING = "# Parameters\n"


def parameters_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The benchmark's parameters, and every name that papermill injected, since it only warns of a misspelt one."""
    names = {"benchmark", *get_benchmark(namespace.get("benchmark", "medmnist")).parameters.model_fields}
    for source in namespace.get("In", ()):
        if source.startswith(_PAPERMILL_HEADING):
            with suppress(SyntaxError):
                nodes = ast.walk(ast.parse(source))
                names |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {name: namespace[name] for name in sorted(names) if name in namespace}

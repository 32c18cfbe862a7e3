"""What each optional part of medbench needs, by the installed package's own metadata."""

import re
from importlib import metadata

_REQUIREMENT = re.compile(r"""(.+?)\s*;\s*extra == ["'](.+)["']""")


def requirements() -> dict[str, list[str]]:
    """By extra, with those of the extras that it includes. Empty if medbench runs from a folder, uninstalled."""
    declared: dict[str, list[str]] = {}
    for distribution in metadata.distributions(name="medbench"):
        for match in filter(None, map(_REQUIREMENT.fullmatch, distribution.requires or ())):
            declared.setdefault(match[2], []).append(match[1])
        break

    def spelt_out(extra: str) -> list[str]:
        needs = []
        for need in declared[extra]:
            included = re.fullmatch(r"medbench\[(.+)\]", need)
            needs += [each for inner in included[1].split(",") for each in spelt_out(inner)] if included else [need]
        return list(dict.fromkeys(needs))

    return {extra: spelt_out(extra) for extra in declared}


def install_command(extra: str) -> str:
    """It names the libraries, and so works wherever medbench came from: a checkout, a wheel or a git URL."""
    return "pip install " + " ".join(f'"{need}"' for need in requirements().get(extra, [f".[{extra}]"]))


def absent(extra: str) -> list[str]:
    """The extra's libraries that are not installed."""
    names = (re.split(r"[^\w.-]", need)[0] for need in requirements().get(extra, ()))
    return [name for name in names if not any(metadata.distributions(name=name))]

"""Choosing samples by position."""

from medbench.medvision.scorer.tasks import BadInput


def parse_sample_indices(s: str) -> list[int]:
    """Return the indices of `[start:stop]`, `[start,stop]` or `[start,stop,step]`, with or without the brackets."""
    return list(parse_range(s))


def parse_range(text: str) -> range:
    inner = text.strip()
    inner = inner[1:-1] if inner.startswith("[") and inner.endswith("]") else inner
    parts = inner.split(":" if ":" in inner else ",")
    try:
        if len(parts) == 2 or (len(parts) == 3 and ":" not in inner):
            return range(*map(int, parts))
    except ValueError:
        pass
    raise BadInput(f"Sample indices take the form [start:stop], [start,stop] or [start,stop,step], and not {text!r}")

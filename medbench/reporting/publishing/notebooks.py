"""Executed notebooks as pages that a browser opens offline."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from medbench import files
from medbench.errors import MedbenchError
from medbench.reporting.publishing.ownership import ReportFolder
from medbench.reporting.publishing.page import TEMPLATES
from medbench.settings import PACKAGE

MOST = 50  # that are converted, in a report that is not made in full
_RELATIVE_LINK = re.compile(r'(?<=<a href=")(?!#|\w+:)')


def as_pages(notebooks: Iterable[Path], report: ReportFolder) -> tuple[dict[Path, str], dict[str, bytes]]:
    """Return the name of each notebook's page in the report, and each name's content. A damaged notebook has none."""
    names, contents = {}, {}
    for notebook in notebooks if find_spec("nbconvert") else ():
        with suppress(MedbenchError):
            # The digest in its name lets the page serve until the notebook is executed again.
            stem = re.sub(r"[^\w-]", "_", notebook.stem)
            name = f"notebooks/{stem}-{files.checksum(notebook)[:8]}.html"
            contents[name] = (report.path / name).read_bytes() if report.is_ours(name) else _page(notebook).encode()
            names[notebook] = name
    return names, contents


def _page(notebook: Path) -> str:
    from pygments.formatters import HtmlFormatter

    try:
        cells, _ = _exporter().from_filename(str(notebook))
    except Exception as error:  # nbformat and nbconvert have no one error for a damaged file
        raise MedbenchError(f"{notebook} cannot be converted.") from error
    # Its links to the manual start from the folder in which it was written.
    cells = _RELATIVE_LINK.sub(f"{(PACKAGE.parent / 'notebooks').as_uri()}/", cells)
    colours = HtmlFormatter().get_style_defs(".highlight")
    return TEMPLATES.get_template("notebook.html").render(title=notebook.stem, cells=cells, colours=colours)


@cache
def _exporter() -> Any:
    from nbconvert import HTMLExporter

    # The other templates load scripts from the network. Coalescing keeps only the last state of a progress bar.
    hidden = dict.fromkeys(("exclude_anchor_links", "exclude_input_prompt", "exclude_output_prompt"), True)
    coalescing = ["nbconvert.preprocessors.CoalesceStreamsPreprocessor"]
    return HTMLExporter(template_name="basic", preprocessors=coalescing, **hidden)

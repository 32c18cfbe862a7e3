import csv
import html
import json
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from PIL import Image
from report_runs import HOSTILE, planned, stored

from medbench import report
from medbench.display import tables

DRIVER = """<script>
const board = document.querySelector(".board"), form = document.forms[0], seen = {};
const untouched = document.head.outerHTML + document.querySelector("main").outerHTML;
const models = () => [...document.querySelectorAll(".leaders .ours th")].filter((cell) => cell.checkVisibility())
  .map((cell) => cell.firstChild.data.trim());
const button = (start) => [...board.querySelectorAll("button")].find((each) => each.textContent.startsWith(start));
const enter = (name, value) => {
  form.elements[name].value = value;
  form.elements[name].dispatchEvent(new Event("input", { bubbles: true }));
  return models();
};
seen.first = models();
button("auc").focus();
seen.focused = document.activeElement === button("auc");
button("auc").click(), button("auc").click();
seen.worst = [models(), button("auc").parentNode.getAttribute("aria-sort")];
button("difference").click();
seen.gaps = models();
button("model").click();
seen.names = models();
seen.words = [enter("words", "BREAST  net 9"), form.elements.count.value];
enter("words", "");
seen.framework = enter("framework", "mindspore");
enter("framework", "");
seen.marked = enter("mark", "marked");
const section = document.getElementById("medmnist");
enter("mark", "");
enter("framework", "pytorch");
seen.kept = [".published", ".baseline"].map((kind) => document.querySelector(kind).checkVisibility());
enter("words", "no such model");
seen.section = [section.checkVisibility()];
document.querySelector('nav a[href="#medmnist"]').click();
seen.section.push(section.checkVisibility(), form.elements.words.value);
seen.differs = [...document.querySelectorAll(".differs")].map((link) => link.title);

// The page in a window of each width. A frame's media queries follow its own width.
const inWindow = (width) => {
  const frame = document.body.appendChild(document.createElement("iframe"));
  frame.width = width;
  frame.contentDocument.write(`<!doctype html>${untouched}`);
  for (const details of frame.contentDocument.querySelectorAll("details")) details.open = true;
  return (selector) => [...frame.contentDocument.querySelectorAll(selector)];
};
const tooWide = (each) => each.scrollWidth > each.clientWidth;
const [desk, phone] = [1280, 390].map(inWindow);
seen.cut = [desk("html, .scroll"), phone("html")].map((all) => all.filter(tooWide).length);
seen.scores = phone(".leaders").map((table) => {
  const score = table.querySelector("tbody [data-value]").getBoundingClientRect();
  return score.width > 0 && score.right <= table.parentNode.getBoundingClientRect().right;
});
seen.title = document.title;
seen.scripts = document.scripts.length;
document.body.replaceChildren(JSON.stringify(seen));
</script>"""
LONG = "ghost_of_vit_base_patch16_224.augreg_in21k"
OUTPUTS = [
    {"output_type": "stream", "name": "stdout", "text": f"1 of 2 steps\r2 of 2 steps\n{HOSTILE}"},
    {"output_type": "display_data", "metadata": {}, "data": {"text/markdown": tables.escape(HOSTILE)}},
    {"output_type": "error", "ename": "ValueError", "evalue": "", "traceback": [HOSTILE]},
]
CELLS = [
    {"cell_type": "markdown", "metadata": {}, "source": "See [the manual](../docs/grids.md)."},
    {"cell_type": "code", "metadata": {}, "source": f"name = '{HOSTILE}'", "execution_count": 1, "outputs": OUTPUTS},
]
NOTEBOOK = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": CELLS}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    skills = {"net 10": 1, "net 9": 2, HOSTILE: 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDBENCH_CACHE", str(root / "cache"))
        run = partial(stored, root=root / "runs")
        runs = [run(model, skill, dataset="breastmnist") for model, skill in skills.items()]
        # The widest kind of board: with seeds, tests, a baseline and long names.
        wide = partial(run, LONG, dataset="with a baseline", data="synthetic", recipe="modified fast (epochs=12)")
        runs += [wide(3, 0), wide(3, 1), wide(0, framework="mindspore")]
        notebooks = {"cell #0": NOTEBOOK, "cell #3": {}, "broken": NOTEBOOK}
        others = {"broken": ("failed", HOSTILE), "absent": ("not run", "Install CANN.")}
        folder = planned(root / "my grid", runs, notebooks, **others)
        report(folder).save(folder)
    return folder


def test_the_page_is_whole_without_scripts_and_links_only_to_files_beside_it(saved):
    page = (saved / "index.html").read_text()
    targets = set(re.findall(r'(?:href|src)="([^"]*)"', page)) - {"data:,"}
    files = {unquote(target) for target in targets if not target.startswith("#")}
    assert all((saved / name).is_file() and not Path(name).is_absolute() for name in files)
    # The damaged notebook has no page.
    linked = {re.sub(r"-\w{8}\.", ".", name) for name in files if name.startswith("notebooks/")}
    assert linked == {"notebooks/cell__0.html", "notebooks/broken.html", "notebooks/cell #3.ipynb"}
    assert all(f'id="{target[1:]}"' in page for target in targets if target.startswith("#"))
    assert not re.search(r"https?:|@import|url\(", page) and page.count("<script>") == 1
    text = html.unescape(re.sub(r"<[^>]*>", "", page[page.index("<body>") : page.index("<script>")]))
    for shown in (
        HOSTILE,
        "1 cell failed and 1 cell did not run.",
        "Install CANN.",
        "CC BY 4.0",
        "c0ffeec0ff",
        "numpy 1.26.4",
    ):
        assert shown in text
    assert report(saved).runs[0].manifest["dataset"]["checksum"] in text and "SYNTHETIC" in text


def test_an_executed_notebook_is_a_page_of_text_that_is_converted_once(saved, monkeypatch):
    (path,) = saved.glob("notebooks/broken-*.html")
    page = path.read_text()
    text = html.unescape(re.sub(r"<[^>]*>", "", page))
    assert text.count(HOSTILE) == 4 and "<script" not in page and "http:" not in page and "https:" not in page
    assert "2 of 2 steps" in text and "1 of 2 steps" not in text
    assert Path(unquote(urlparse(re.search(r'<a href="([^"]*)"', page)[1]).path)).is_file()

    shutil.copytree(saved, "copy")
    monkeypatch.setattr("nbconvert.HTMLExporter.from_filename", lambda *_: pytest.fail("it converted again"))
    Path("copy/notebooks/cell #3.ipynb").unlink()
    Path("copy/notebooks/cell #0.ipynb").unlink()
    report("copy").save("copy", plot=False)
    assert [each.read_text() for each in Path("copy").glob("notebooks/*.html")] == [page]


def test_names_stay_text_in_every_table(saved):
    for name in ("scores.csv", "leaderboards/medmnist.csv"):
        with (saved / name).open(newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert f"'{HOSTILE}" in cells and not any(cell.startswith("=") for cell in cells)
    latex = (saved / "leaderboards/medmnist.tex").read_text()
    assert r"\$\textbackslash{}alpha\_1\$ 50\% \& " in latex and "SYNTHETIC" in latex
    for table in re.findall(r"\\begin\{tabular\}\{(l+)\}(.*?)\\end\{tabular\}", latex, re.DOTALL):
        assert {row.count(" & ") + 1 for row in table[1].splitlines() if row.endswith(r"\\")} == {len(table[0])}
    for name in ("summary.md", "leaderboards/medmnist.md"):
        assert r"&lt;/script&gt; \$\\alpha_1\$ 50% &amp; " + r'"a\|b"' in (saved / name).read_text()


def test_figures_are_vector_and_print_resolution(saved):
    pdf = (saved / "figures/medmnist-breastmnist-binary.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    with Image.open(saved / "figures/medmnist-breastmnist-binary.png") as png:
        assert png.width >= 1600 and png.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_saving_again_removes_only_its_own_outdated_files(saved):
    shutil.copytree(saved, "copy")
    Path("copy/figures/mine.png").touch()
    report([]).save("copy")
    assert [path.name for path in Path("copy").glob("[fl]*/*")] == ["mine.png"]
    assert "No run has scores." in Path("copy/index.html").read_text()


def test_the_page_sorts_filters_and_fits_in_chromium(saved, tmp_path):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    driven = tmp_path / "driven.html"
    driven.write_text((saved / "index.html").read_text().replace("</body>", f"{DRIVER}</body>"))
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it does not start as root otherwise
    command = [chromium, *flags, "--dump-dom", driven.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    assert json.loads(html.unescape(re.search(r"<body>\s*(\{.*\})", dom)[1])) == {
        "first": [HOSTILE, "net 9", "net 10", LONG, LONG],
        "focused": True,
        "worst": [["net 10", "net 9", HOSTILE, LONG, LONG], "ascending"],
        "gaps": ["net 10", "net 9", HOSTILE, LONG, LONG],
        "names": [HOSTILE, "net 9", "net 10", LONG, LONG],
        "words": [["net 9"], "1 of 2 boards"],
        "framework": [LONG],
        "marked": [LONG, LONG],
        "kept": [True, True],
        "section": [False, True, ""],
        "differs": ["differs from mindspore on cpu", "differs from pytorch on cpu"],
        "cut": [0, 0],
        "scores": [True, True],
        "title": "my grid: medbench report",
        "scripts": 2,
    }

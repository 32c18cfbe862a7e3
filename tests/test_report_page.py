import csv
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from PIL import Image
from report_runs import HOSTILE, planned, stored

from medbench import report

DRIVER = """<script>
const board = document.querySelector(".board"), form = document.forms[0], seen = {};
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
seen.words = [enter("words", "CELLS  net 9"), form.elements.count.value];
enter("words", "");
seen.framework = enter("framework", "mindspore");
enter("framework", "");
seen.marked = enter("mark", "marked");
seen.title = document.title;
seen.scripts = document.scripts.length;
document.body.replaceChildren(JSON.stringify(seen));
</script>"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    skills = {"net 10": 1, "net 9": 2, HOSTILE: 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDBENCH_CACHE", str(root / "cache"))
        runs = [stored(model, skill, root=root / "runs") for model, skill in skills.items()]
        runs.append(stored("ghost", 1, root=root / "runs", framework="mindspore", data="synthetic"))
        folder = planned(root / "my grid", runs, broken=("failed", HOSTILE), absent=("not run", "Install CANN."))
        report(folder).save(folder)
    return folder


def test_the_page_is_whole_without_scripts_and_links_only_to_files_beside_it(saved):
    page = (saved / "index.html").read_text()
    targets = set(re.findall(r'(?:href|src)="([^"]*)"', page)) - {"data:,"}
    files = {unquote(target) for target in targets if not target.startswith("#")}
    assert all((saved / name).is_file() and not Path(name).is_absolute() for name in files)
    assert {f"notebooks/{cell}.ipynb" for cell in ("cell #0", "cell #3", "broken")} <= files
    assert all(f'id="{target[1:]}"' in page for target in targets if target.startswith("#"))
    assert not re.search(r"https?:|@import|url\(", page) and page.count("<script>") == 1
    text = html.unescape(re.sub(r"<[^>]*>", "", page[page.index("<body>") : page.index("<script>")]))
    for shown in (
        HOSTILE,
        "1 cell failed. 1 cell not run.",
        "Install CANN.",
        "CC BY 4.0",
        "c0ffeec0ff",
        "numpy 1.26.4",
    ):
        assert shown in text
    assert report(saved).runs[0].manifest["dataset"]["checksum"] in text and "SYNTHETIC" in text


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
    pdf = (saved / "figures/medmnist-cells-binary.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    with Image.open(saved / "figures/medmnist-cells-binary.png") as png:
        assert png.width >= 1600 and png.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_saving_again_removes_only_its_own_outdated_files(saved):
    shutil.copytree(saved, "copy")
    Path("copy/figures/mine.png").touch()
    report([]).save("copy")
    assert [path.name for path in Path("copy").glob("[fl]*/*")] == ["mine.png"]
    assert "No run has scores." in Path("copy/index.html").read_text()


def test_the_page_sorts_and_filters_in_chromium(saved, tmp_path):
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
        "first": [HOSTILE, "net 9", "net 10", "ghost"],
        "focused": True,
        "worst": [["net 10", "net 9", HOSTILE, "ghost"], "ascending"],
        "gaps": ["net 10", "net 9", HOSTILE, "ghost"],
        "names": [HOSTILE, "net 9", "net 10", "ghost"],
        "words": [["net 9"], "1 of 2 boards"],
        "framework": ["ghost"],
        "marked": ["ghost"],
        "title": "my grid: medbench report",
        "scripts": 2,
    }

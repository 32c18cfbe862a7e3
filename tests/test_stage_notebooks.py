"""The stage notebooks on every benchmark and task. Their cells run in this process, which is cheaper than a kernel."""

import ast
import json
import re
import symtable
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import nibabel
import numpy as np
import pytest
from chat_server import chat_server, completion
from helpers import ROOT
from matplotlib.figure import Figure
from PIL import Image

from medbench import MedbenchError, Run, parity, plots, stages
from medbench.benchmarks.benchmd import plots as transfer
from medbench.core.registry import benchmark_names, get_benchmark
from medbench.data import region_sets
from medbench.grid.jobs import WORKED

NOTEBOOKS = ROOT / "notebooks"
STAGES = ("1_data", "2_inference", "3_scoring")
TINY = {"dataset": "phantom", "limit": 8, "epochs": 1, "threads": 1}
OWN = {"benchmd": {"pretrain_steps": 1, "limit": 16}, "benchx": {"pretrain_steps": 1}}
QUICK = {"medmnist": "multilabel", "openmedia": "detection", "benchmd": "ecg", "benchx": "retrieval", "medvision": "TL"}
SLOW = {
    "medmnist": ("binary", "multiclass", "ordinal"),
    "openmedia": ("classification", "segmentation2d", "segmentation3d", "localization", "ellipse"),
    "benchmd": ("eeg", "cxr", "mammography", "dermatology", "fundus", "ct"),
    "benchx": ("classification", "segmentation", "report"),
    "medvision": ("AD", "Detection"),
}
phantom = cache(region_sets.region_phantom)


@pytest.fixture(autouse=True)
def drawn_once(monkeypatch):
    monkeypatch.setattr(region_sets, "region_phantom", phantom)


def code_cells(name):
    return [cell for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells if cell.cell_type == "code"]


def injected(cell, params):
    """The namespace after the parameters cell, and the one that papermill puts below it."""
    source = "# Parameters\n" + "".join(f"{name} = {value!r}\n" for name, value in params.items())
    namespace = {"In": [source]}
    exec(f"{cell.source}\n{source}", namespace)
    return namespace


def execute(name, stop=None, **params):
    """The notebook's variables after its code cells up to `stop`, and all that those showed."""
    first, *cells = code_cells(name)[:stop]
    namespace, shown = injected(first, params), []
    for cell in cells:
        namespace["display"] = lambda *values: shown.extend(values)
        body = ast.parse(cell.source).body
        last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.Constant(None, lineno=1, col_offset=0)
        exec(compile(ast.Module(body, []), name, "exec"), namespace)
        shown.append(eval(compile(ast.Expression(last), name, "eval"), namespace))
    return namespace, shown


def figures(shown):
    return [each for each in shown if isinstance(each, Figure)]


@pytest.mark.parametrize("benchmark", benchmark_names())
@pytest.mark.parametrize("stage", STAGES)
def test_each_benchmark_keeps_its_own_defaults(stage, benchmark):
    namespace = injected(code_cells(f"stages/{stage}")[0], {"benchmark": benchmark})
    assert Run.from_notebook(namespace, load=False).params == Run(benchmark).params


@pytest.mark.parametrize("params", [{"benchmark": "benchmd", "task": "detection"}, {"epoch": None}])
def test_a_parameter_that_the_benchmark_lacks_is_refused(params):
    with pytest.raises(MedbenchError, match=f"parameter '{list(params)[-1]}'"):
        execute("stages/1_data", **params)


def test_importing_the_function_parity_does_not_set_the_parameter():
    assert Run.from_notebook({"benchmark": "medmnist", "parity": parity}, load=False).params.parity is False


@pytest.mark.parametrize(
    ("benchmark", "task"),
    [*QUICK.items(), *(pytest.param(name, task, marks=pytest.mark.slow) for name in SLOW for task in SLOW[name])],
)
def test_the_stages_run_and_draw(benchmark, task, capsys):
    params = TINY | OWN.get(benchmark, {}) | {"modality" if benchmark == "benchmd" else "task": task}
    (data, first), (inference, second), (scoring, third) = (
        execute(f"stages/{stage}", benchmark=benchmark, **params) for stage in STAGES
    )
    assert all(each["run"].params == Run(benchmark, **params).params for each in (data, inference, scoring))
    assert "duplicates shared between splits" in set(first[-1]["check"])
    assert "The stored weights give the same predictions." in capsys.readouterr().out
    assert len(inference["table"]) and inference["headline"] == scoring["scores"]["metric"].iloc[0]
    for shown in (first, second, third):
        assert figures(shown)
        for figure in figures(shown):
            assert figure.get_suptitle().startswith("SYNTHETIC, REDUCED") and figure.png()
            assert not any("This figure is for" in text.get_text() for text in figure.texts)


def test_inference_takes_a_folder_whose_splits_are_drawn(capsys):
    Path("mine").mkdir()
    for case, pixels in enumerate(np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)):
        Image.fromarray(pixels).save(f"mine/{case}.png")
    Path("mine/cases.csv").write_text("path,label\n" + "".join(f"{case}.png,{case % 2}\n" for case in range(20)))
    execute("stages/2_inference", dataset="mine", model="logistic", size=8)
    assert "The stored weights give the same predictions." in capsys.readouterr().out


def test_a_served_model_has_no_training_or_weights_to_show(capsys):
    with chat_server(lambda request: completion("<answer>20.0, 10.0</answer>")) as (url, _):
        params = {"benchmark": "medvision", "dataset": "phantom", "limit": 4, "model": "openai:toy", "base_url": url}
        shown = execute("stages/2_inference", **params)[1]
    assert "Nothing was trained." in [each for each in shown if isinstance(each, str)]
    assert "weights are not kept" in capsys.readouterr().out


def drawn_mm(panel, question, style):
    """Each line of that style, as the millimetres that it goes across and up."""
    across_and_up = (np.array(question.space) * question.spacing_mm)[::-1]
    lines = [line.get_xydata() for line in panel.lines if line.get_linestyle() == style]
    return np.array([(end - start) * across_and_up for start, end in lines])


def measured(panel, question):
    lines = drawn_mm(panel, question, "--")
    lengths = np.linalg.norm(lines, axis=1)
    return (
        [np.degrees(np.arccos(abs(lines[0] @ lines[1]) / lengths.prod()))] if "_angle_" in question.group else lengths
    )


def save_scans(folder):
    """Volumes with oblong voxels, whose masks hold a slanting bar in one slice."""
    rows, columns = np.mgrid[:24, :40]
    mask = np.zeros((24, 40, 5), np.uint8)
    mask[..., 3] = ((rows - 8 - (columns - 24) / 4) / 3) ** 2 + ((columns - 24) / 12) ** 2 < 1
    for kind, volume in (("images", 200 * mask), ("masks", mask)):
        Path(folder, kind).mkdir(parents=True)
        for case in range(5):
            volume[0, 0, 0] = case if kind == "images" else 0  # copies would all fall into one split
            nibabel.save(nibabel.Nifti1Image(volume, np.diag([1, 0.5, 3, 1])), f"{folder}/{kind}/{case}.nii")


@pytest.mark.parametrize(("dataset", "task"), [("phantom", "TL"), ("phantom", "AD"), ("scans", "TL"), ("marks", "AD")])
def test_the_lines_drawn_on_a_question_measure_its_true_answer(dataset, task):
    if dataset != "phantom":
        save_scans(dataset)
    if dataset == "marks":
        points = {"a": [4, 4, 2], "b": [10, 20, 2], "c": [4, 34, 2], "ab": [18, 8, 2]}
        content = {"distances": {"span": ["a", "ab"]}, "angles": {"tilt": [["a", "b"], ["c", "ab"]]}}
        content["images"] = {f"images/{case}.nii": {"points": points} for case in range(5)}
        Path("marks/landmarks.json").write_text(json.dumps(content))
    data = stages.data(Run("medvision", dataset=dataset, task=task, limit=2))
    panels = plots.samples(data).axes
    assert 0 < len(data.questions) <= len(panels)
    for panel, question in zip(panels, data.questions, strict=False):
        assert measured(panel, question) == pytest.approx(np.ravel(json.loads(question.target)), rel=0.02)
        if dataset == "scans":
            (x, y), picture = panel.lines[0].get_xydata().mean(axis=0), question.picture()
            assert picture[int((1 - y) * picture.shape[0]), int(x * picture.shape[1])].min() > 128


def test_an_answer_is_drawn_to_scale():
    with chat_server(lambda request: completion("<answer>20.0, 10.0</answer>")) as (url, _):
        run = Run("medvision", dataset="phantom", model="openai:toy", base_url=url, sample_indices="0:1")
        panel = plots.best_to_worst(stages.infer(run), run.dataset).axes[0]
    assert np.linalg.norm(drawn_mm(panel, run.dataset.questions[0], "-"), axis=1) == pytest.approx([20, 10])


def test_benchmds_examples_take_captions():
    study = stages.data(Run("benchmd", dataset="phantom", limit=4))
    figure = transfer.examples(study, [("val", 0), ("val", 1)], "Errors", ["is a\nb: 0.90", "is b\na: 0.80"])
    assert [panel.get_title() for panel in figure.axes] == ["is a · b: 0.90", "is b · a: 0.80"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_each_pitfall_shows_whatever_the_seed(seed):
    plt.switch_backend("agg")
    found = execute("pitfalls", stop=-1, seed=seed)[0]  # all but the timing
    plt.close("all")

    def rows(section, metric):
        tables = found[section].values()
        return [table[(table["metric"] == metric) & (table["group"] == "all")].iloc[0] for table in tables]

    by_image, by_patient = rows("leak", "auc")
    assert by_image.low > max(0.5, by_patient.value) and by_patient.value == pytest.approx(0.5, abs=0.08)
    taken, *shrunk = rows("shrinking", "auc")
    assert all(taken.low > each.high for each in shrunk) and shrunk[-1].value < 0.6
    assert found["measuring"]["low"].iloc[0] > 10 * found["measuring"]["high"].iloc[1]
    for section, telling in (("multilabel", "auc"), ("segmenting", "dice")):
        (working, empty), (good, bad) = rows(section, "acc"), rows(section, telling)
        assert empty.value > max(0.9, working.value - 0.03) and good.low > bad.high + 0.25
    common, rare, tuned = rows("thresholds", "f1")
    assert common.low > tuned.high and tuned.value > rare.value
    assert np.ptp([each.value for each in rows("thresholds", "auc")]) < 0.05
    on_test, on_val = rows("choosing", "auc")
    assert on_test.value >= on_val.value and on_test.value > 0.55
    whole_at_home, whole_away, centre_at_home, centre_away = rows("hospitals", "auc")
    assert whole_at_home.value > centre_at_home.value and centre_away.low > whole_away.high


def test_the_tour_links_to_every_notebook_and_no_link_is_broken():
    def links(path):
        text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
        return {(path.parent / target).resolve() for target in re.findall(r"\]\((?!http)([^)#]+)", text)}

    notebooks = {path.resolve() for pattern in ("*.ipynb", "stages/*.ipynb") for path in NOTEBOOKS.glob(pattern)}
    assert notebooks - links(NOTEBOOKS / "index.ipynb") == {(NOTEBOOKS / "index.ipynb").resolve()}
    assert not [target for path in notebooks for target in links(path) if not target.exists()]


def assigned_in(cells):
    source = "\n".join(cell.source for cell in cells if not cell.source.startswith("%%"))
    return {each.get_name() for each in symtable.symtable(source, "cells", "exec").get_symbols() if each.is_assigned()}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("**/[!.]*.ipynb")), ids=lambda path: path.stem)
def test_no_cell_overwrites_a_parameter(path):
    """Making the run again would take that value."""
    first, *cells = code_cells(path.relative_to(NOTEBOOKS).with_suffix(""))
    takes_any = "openmedia" in first.source.partition("\n# ")[0] and path.stem != "openmedia"
    benchmarks = benchmark_names() if takes_any else [injected(first, {})["benchmark"]]
    parameters = {name for each in benchmarks for name in get_benchmark(each).parameters.model_fields}
    assert not assigned_in(cells) & parameters


@pytest.mark.parametrize("benchmark", benchmark_names())
def test_a_worked_section_checks_itself_and_no_other_cell_needs_it(benchmark):
    cells = code_cells(benchmark)
    worked = [cell for cell in cells if WORKED in cell.metadata.get("tags", ())]
    assert any("assert " in cell.source for cell in worked)
    # It comes last, so a grid can leave it out.
    assert cells[-len(worked) :] == worked

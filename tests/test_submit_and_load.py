"""A loop of one's own, the trained model back, and keeping track of runs."""

import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, ROOT, flags, overall, printed, refused, save_masked
from PIL import Image
from sklearn.metrics import roc_auc_score

from medbench import MedbenchError, Run, compare, load, plots, report, stages, submit
from medbench.cli import main

SHORT = {"dataset": "phantom", "limit": 12, "epochs": 1, "timing": False, "parity": False}
RUNS = {
    "multilabel": {"task": "multilabel", "size": 12},
    "multiclass": {"task": "multiclass", "dataset": "phantom-rgb", "size": 12},
    "volumes": {"dataset": "phantom-3d", "size": 12},
    "logistic": {"model": "logistic", "epochs": None},
    **{
        task: {"benchmark": "openmedia", "task": task, "size": 32}
        for task in ("segmentation2d", "segmentation3d", "localization", "detection", "ellipse")
    },
    "benchmd": {"benchmark": "benchmd", "pretrain": "scratch"},
    **{
        f"benchx {task}": {"benchmark": "benchx", "task": task, "model": "untrained"}
        for task in ("classification", "segmentation", "report", "retrieval")
    },
}


def bare(cases):
    """A split's predictions, as a user's loop would hold them."""
    if cases.found is not None:
        return [regions() for regions in cases.found]
    if cases.embeddings is not None:
        return cases.embeddings
    return cases.scores if cases.texts is None else cases.texts[:, 0].tolist()


def own_predictions(run):
    return {name: bare(cases) for name, cases in stages.infer(run).predictions.splits.items()}


@pytest.mark.parametrize("kind", RUNS)
def test_a_loaded_model_repeats_its_run_and_a_submission_its_scores(kind):
    run = Run(**SHORT | RUNS[kind])
    name, cases = stages.infer(run).split()
    again = load(run.folder).predict(stages.data(run).splits[name])
    for ours, stored in zip(again, bare(cases), strict=True):
        assert ours == stored if isinstance(ours, str) else np.allclose(ours, stored, atol=1e-5)
    theirs = submit(run, own_predictions(run), name="my loop")
    scores = [stages.score(each).query("metric != 'zero_shot_auc'").reset_index(drop=True) for each in (run, theirs)]
    pd.testing.assert_frame_equal(*scores)


def test_medvisions_model_is_its_segmenter():
    run = Run("medvision", **SHORT)
    masks = load(run).predict(stages.data(run).splits["test"])
    pd.testing.assert_frame_equal(stages.score(submit(run, {"test": masks}, name="masks")), stages.score(run))


def test_a_split_is_the_frameworks_own_dataset(backend):
    split = stages.data(Run(**QUICK)).splits["train"]
    if backend == "pytorch":
        images, labels = next(iter(torch.utils.data.DataLoader(split.torch(), batch_size=5)))
        assert isinstance(split.torch(), torch.utils.data.Dataset) and labels.dtype == torch.int64
    else:
        images, labels = next(split.mindspore().batch(5).create_tuple_iterator(output_numpy=True))
    np.testing.assert_allclose(images, split.images[:5].transpose(0, 3, 1, 2) / 255, rtol=1e-6)
    assert labels.tolist() == split.labels[:5].tolist()
    scans = stages.data(Run("openmedia", **SHORT)).splits["test"]
    image, mask = scans.torch()[0]
    assert image.shape[1:] == mask.shape and np.array_equal(mask, scans.truth[0]()) and image.max() <= 1


@pytest.fixture
def run():
    return Run(**QUICK, name="ours")


@pytest.fixture
def guesses(run):
    test = stages.data(run).splits["test"]
    risk = np.random.default_rng(0).random(len(test)) * 0.6 + 0.3 * test.labels
    return pd.DataFrame({"id": test.ids, "probability": risk})


def test_a_submission_is_reported_beside_runs_and_marked(run, guesses):
    theirs = submit(run, {"test": torch.tensor(guesses["probability"], requires_grad=True)}, name="my loop")
    assert not run.folder.exists()
    expected = roc_auc_score(run.dataset.splits["test"].labels, guesses["probability"])
    assert overall(stages.score(theirs))["auc"] == pytest.approx(expected)
    result = report([run, theirs])
    board = result.leaderboards.query("metric == 'auc'")
    assert set(board["model"]) == {"ours", "my loop"} and board["board"].nunique() == 1 and board["p"].count() == 1
    for text in (result.markdown(), result.latex(), report("runs").markdown(), stages.summarize(theirs).markdown()):
        assert "my loop" in text and "submitted" in text
    assert compare(None, {"ours": run, "theirs": theirs}, metrics=["auc"])["value"].abs()[0] == pytest.approx(
        board["leader_difference"].abs().max()
    )
    assert "ours" in plots.roc(stages.infer(run)).get_suptitle()


def test_submissions_under_one_name_are_seeds(run, guesses):
    runs = [
        submit(run.but(seed=seed), {"test": guesses["probability"].to_numpy() ** (1 + seed)}, name="a")
        for seed in (0, 1)
    ]
    assert report(runs).table()["seeds"].tolist() == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: {"test": table["probability"].to_numpy()[1:]}, "31 predictions for the 32 cases of test"),
        (lambda table: {"test": [*table["probability"], 0.5]}, "33 predictions for the 32 cases"),
        (lambda table: {"test": table[1:]}, "has no prediction"),
        (lambda table: {"test": pd.concat([table, table[:1].assign(id=9999)])}, "'9999'.* has no truth"),
        (lambda table: {"test": table[::-1]}, "in another order.*by_id=True"),
        (lambda table: {"test": table.set_index("id")["probability"][::-1]}, "in another order"),
        (lambda table: {"test": dict(table[::-1].to_numpy(object))}, "in another order"),
        (lambda table: {"val": table}, "lacks the split test"),
        (lambda table: {"train": table, "test": table}, "Unknown held-out split 'train'"),
        (
            lambda table: {"test": table["probability"].to_numpy() * 10 - 5},
            "The submission has scores from.*probabilities",
        ),
        (lambda table: {"test": np.full(32, np.nan)}, "not finite"),
        (lambda table: {"test": np.full((32, 2), [0.05, 0.4])}, "do not sum to 1"),
        (lambda table: {"test": np.full((32, 3), 0.3)}, r"shaped \(32, 3\)"),
    ],
)
def test_a_faulty_submission_gets_one_error_and_leaves_nothing(run, guesses, change, message):
    with pytest.raises(MedbenchError, match=message):
        submit(run, change(guesses), name="mine")
    assert not list(Path("runs").rglob("manifest.json"))


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_the_command_submits_a_table_in_any_order_of_columns(task, capsys):
    run = Run(**QUICK, task=task)
    table = stages.infer(run).table("test").filter(like="score: ").set_axis(run.dataset.classes, axis=1)
    table.iloc[::-1, ::-1].to_csv("test.csv")
    command = [
        "submit",
        "medmnist",
        *flags(dataset="phantom", limit=32, size=12, task=task),
        "--test",
        "test.csv",
        "--name",
        "csv",
    ]
    assert "--by-id" in refused(capsys, *command)
    assert main([*command, "--by-id"]) == 0
    folder = Path(capsys.readouterr().out.rpartition("Files: ")[2].strip())
    np.testing.assert_allclose(np.load(folder / "predictions.npz")["test_scores"], table.to_numpy())


@pytest.mark.parametrize("task", ["segmentation2d", "segmentation3d", "detection", "ellipse"])
def test_a_runs_exported_files_can_be_submitted(task):
    run = Run(**SHORT | RUNS[task] | {"epochs": 3})
    expected, given = stages.score(run).query("split == 'test'"), run.folder / "test_objects.csv"
    if not given.exists():
        ZipFile(run.folder / "test_masks.zip").extractall(given := Path("masks"))
    options = {"box_units": "pixels"} if task == "detection" else {}
    assert overall(stages.score(submit(run, {"test": given}, name="files", **options))) == pytest.approx(
        overall(expected), nan_ok=True
    )
    if given.is_dir():
        shutil.copy(
            first := min(path for path in given.rglob("*.*")), first.with_name(f"spare{''.join(first.suffixes)}")
        )
        with pytest.raises(MedbenchError, match="1 more masks"):
            submit(run, {"test": given}, name="files")


def test_reports_are_submitted_as_a_table():
    run = Run(**SHORT | RUNS["benchx report"])
    test = stages.data(run).splits["test"]
    theirs = submit(run, {"test": pd.DataFrame({"id": test.ids, "generated": test.texts})}, name="copy")
    assert overall(stages.score(theirs))["full_bleu4"] == pytest.approx(1)


def save_labelled(side=40):
    rng, rows = np.random.default_rng(0), []
    for at in range(30):
        Image.fromarray(rng.integers(100 + 100 * (at % 2), size=(side, side), dtype=np.uint8)).save(f"{at}.png")
        rows.append({"path": f"{at}.png", "label": ["normal", "pneumonia"][at % 2]})
    pd.DataFrame(rows).to_csv("cases.csv", index=False)


@pytest.mark.parametrize(
    "params",
    [
        {"size": 36},
        {"benchmark": "benchx", "model": "untrained", "search": False},
        {"benchmark": "benchmd", "modality": "fundus", "pretrain": "scratch"},
    ],
)
def test_files_are_read_as_the_run_read_them(params, capsys):
    save_labelled()
    run = Run(dataset="cases.csv", epochs=1, name="mine", **params)
    cases = stages.infer(run).split()[1]
    paths = [*cases.ids[::-1], cases.ids[0]]
    np.testing.assert_allclose(load(run).predict(paths), cases.scores[[*range(len(cases.ids))[::-1], 0]], atol=1e-5)
    assert main(["predict", "mine", *cases.ids, "--output", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="id").loc[cases.ids], cases.scores, atol=1e-5)
    capsys.readouterr()
    assert "would be overwritten" in refused(capsys, "predict", "mine", cases.ids[0], "--output", "out.csv")
    Path("broken.png").write_text("no picture")
    assert "broken.png" in refused(capsys, "predict", "mine", cases.ids[0], "broken.png")


def test_a_checkpoint_sees_new_pictures_at_its_own_size():
    save_labelled()
    run = Run(dataset="cases.csv", epochs=1, size=36)
    stored = stages.infer(run).split("test")[1].scores
    np.testing.assert_allclose(
        stages.infer(Run(dataset="cases.csv", checkpoint=run.folder)).split("test")[1].scores, stored
    )


def test_the_command_writes_masks_under_their_images_names():
    save_masked("scans")
    run = Run("openmedia", dataset="scans", epochs=20, size=32)
    cases = stages.infer(run).split("test")[1]
    assert main(["predict", str(run.folder), "scans/images", "--output", "masks"]) == 0
    assert np.array_equal(Image.open(f"masks/{cases.ids[0]}.png"), cases.found[0]()) and cases.found[0]().any()


def test_arrays_in_their_usual_forms_give_one_answer(backend):
    run = Run(**QUICK, backend=backend)
    model, images, stored = load(run), run.dataset.splits["test"].images[:], stages.infer(run).split("test")[1].scores
    for given in (
        images,
        images[..., 0],
        images / 255,
        list(images),
        torch.tensor(images).movedim(-1, 1),
        images.repeat(3, -1),
    ):
        np.testing.assert_allclose(model.predict(given), stored, atol=1e-5)
    np.testing.assert_allclose(model.predict(images[0, ..., 0]), stored[:1], atol=1e-5)
    assert ("Module" if backend == "pytorch" else "Cell") in [kind.__name__ for kind in type(model.module).__mro__]
    with pytest.raises(MedbenchError, match="from 0 to 255, or from 0 to 1"):
        model.predict(model.inputs(images))


def test_a_stored_run_never_chooses_code():
    Path("mine.py").write_text(
        "from torch import nn\ndef net():\n    return nn.Sequential(nn.Flatten(), nn.Linear(144, 2))"
    )
    run = Run(**QUICK, model="mine.py:net")
    stored = stages.infer(run).split("test")[1].scores
    with pytest.raises(MedbenchError, match="never chooses code"):
        load(run.folder)
    np.testing.assert_allclose(
        load(run.folder, model="mine.py:net").predict(run.dataset.splits["test"]), stored, atol=1e-5
    )


def test_the_manuals_grad_cam_and_export_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/methods.md").read_text(), re.DOTALL)
    namespace = {}
    for block in (block for block in blocks if "model.module" in block):
        exec(block, namespace)
    assert namespace["heat"].shape[0] == 4 and namespace["heat"].max() > 0
    torch.testing.assert_close(
        torch.export.load("model.pt2").module()(namespace["x"]), namespace["model"].module(namespace["x"])
    )


def test_a_name_labels_a_run_and_trains_nothing_again(run):
    stages.score(run)
    renamed = run.but(name="=a | <b>")
    assert renamed.folder == run.folder and "=a \\| &lt;b&gt;" in stages.summarize(renamed).markdown()
    assert report("runs").table()["setup"][0].startswith("=a | <b>: phantom")
    assert report([run]).leaderboards["model"][0] == "ours"


def test_runs_are_listed_and_removed_without_a_users_files(run, capsys):
    runs = [*run.over_seeds(2), run.but(model="logistic", name=None)]
    report(runs)
    (runs[0].folder / "notes.txt").write_text("mine")
    listed = {row["folder"]: row for row in printed(capsys, "runs")}
    assert set(listed) == {str(each.folder) for each in runs} and listed[str(run.folder)]["score"].startswith(
        "test auc 0."
    )
    assert "2 runs are called 'ours'" in refused(capsys, "runs", "--remove", "ours")
    assert "No run in" in refused(capsys, "runs", "--remove", listed[str(run.folder)]["id"], "absent")
    assert len(printed(capsys, "runs")) == 3
    assert main(["runs", "--remove", "ours", "--all"]) == 0 and "Kept, as not medbench's" in capsys.readouterr().out
    assert [path.name for path in runs[0].folder.iterdir()] == ["notes.txt"] and not runs[1].folder.exists()
    assert [row["model"] for row in printed(capsys, "runs")] == ["logistic"]

"""Whole BenchMD runs: every modality, what may reach training, the caches, and the comparisons."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from benchmd_files import WRITERS
from helpers import flags, printed, refused
from PIL import Image
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import medbench
from medbench import Run, plots, report, stages
from medbench.benchmarks.benchmd import pretraining, scoring
from medbench.benchmarks.benchmd.datasets.modalities import MODALITIES
from medbench.benchmarks.benchmd.transfer import merge_classes, predict
from medbench.data.predictions import Predicted, Predictions
from medbench.models.weights import read_weights, write_weights
from medbench.training.checkpoint import read_metadata
from medbench.training.recipe import Recipe

TINY = {"pretrain_steps": 2, "epochs": 2}
# Between them, every objective, transfer and kind of budget.
METHODS = [("shed", "finetune", "full"), ("mae", "linear", 8), ("emix", "finetune", 8), ("scratch", "linear", "full")]


def save_site(folder, count, seed=0, classes=("cat", "dog")):
    """Dogs are brighter on the left. Two pictures a patient."""
    rng, rows = np.random.default_rng(seed), ["file,label,patient,split"]
    Path(folder).mkdir(exist_ok=True)
    for at in range(count):
        label = at // 2 % len(classes)
        pixels = rng.integers(0, 120, (16, 16)) + 100 * label * (np.arange(16) < 8)
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{at}.png")
        rows.append(f"{at}.png,{classes[label]},p{at // 2},{'val' if at >= count - 8 else 'train'}")
    Path(folder, "cases.csv").write_text("\n".join(rows))


def own_run(**params):
    return Run(
        "benchmd", **{"modality": "mammography", "dataset": "home", "targets": "away", "size": 16} | TINY | params
    )


def weights_of(run):
    stages.infer(run)
    return load_file(run.folder / "weights.safetensors")


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("modality", "backend"),
    [
        pytest.param(modality, backend, marks=[pytest.mark.long] * (backend == "mindspore" and modality != "fundus"))
        for modality in MODALITIES
        for backend in ("pytorch", "mindspore")
    ],
)
def test_every_modality_runs_end_to_end_on_the_phantom(modality, backend):
    pretrain, transfer, labels = METHODS[list(MODALITIES).index(modality) % len(METHODS)]
    options = {"pretrain": pretrain, "transfer": transfer, "labels": labels, "limit": 16, "size": 16}
    run = Run("benchmd", modality=modality, dataset="phantom", backend=backend, **TINY, **options)
    scores = stages.summarize(run).scores if backend == "pytorch" else stages.score(run)
    cases = Predictions.load(run.folder / "predictions.npz").splits["shifted"]
    truth = cases.labels if cases.labels.ndim == 2 else cases.labels[:, None] == np.arange(cases.scores.shape[1])
    areas = [
        roc_auc_score(flags, score)
        for flags, score in zip(truth.T, cases.scores.T, strict=True)
        if 0 < flags.sum() < 16
    ]
    ours = scores.query("split == 'shifted' and group == 'all'").set_index("metric")["value"]
    assert (ours["auc"], ours["auc_absent_zero"]) == pytest.approx((np.mean(areas), np.sum(areas) / truth.shape[1]))
    assert len(cases.ids) == 16 and run.mark == "synthetic, reduced"


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.slow)])
def test_the_papers_encoder_takes_a_few_steps_and_a_linear_transfer_leaves_it_alone(backend):
    options = {"dataset": "phantom", "modality": "cxr", "recipe": "paper", "limit": 4, "size": 32, "backend": backend}
    run = Run("benchmd", **options, transfer="linear", **TINY)
    weights = weights_of(run)
    (pretrained,) = map(load_file, run.folder.parents[1].glob("pretrained/*.safetensors"))
    assert "encode.blocks.11.mlp.3.weight" in pretrained and same(
        pretrained, {name[8:]: each for name, each in weights.items()}
    )
    losses = stages.infer(run).history["val_loss"]
    assert losses[0] != losses[1] and run.plan.recipe.startswith("modified paper") and not run.plan.comparable


@pytest.mark.parametrize(("pretrain", "transfer", "labels"), [("shed", "finetune", 3), ("emix", "linear", "full")])
def test_no_validation_or_target_example_reaches_training(pretrain, transfer, labels, monkeypatch):
    """Each time in a store of its own, so that nothing is reused. With one epoch, there is nothing to select."""

    def trained(store, **params):
        monkeypatch.setenv("MEDBENCH_RUNS", store)
        run = own_run(pretrain=pretrain, transfer=transfer, labels=labels, **params)
        return weights_of(run), stages.infer(run).history

    def spoil(folder, rows):
        table = pd.read_csv(f"{folder}/cases.csv")
        table.loc[rows, "label"] = table["label"][rows].map({"cat": "dog", "dog": "cat"})
        table.to_csv(f"{folder}/cases.csv", index=False)
        for row in rows:
            Image.fromarray(255 - np.asarray(Image.open(f"{folder}/{row}.png"))).save(f"{folder}/{row}.png")

    save_site("home", 24)
    save_site("away", 12, seed=1)
    (selected, history), (first, _) = trained("a", epochs=4), trained("a", epochs=1)
    spoil("away", list(range(12)))
    again, repeated = trained("b", epochs=4)
    assert same(selected, again) and history.equals(repeated)
    spoil("home", list(range(16, 24)))
    assert same(first, trained("c", epochs=1)[0])
    # The check can fail: one training example does change the weights.
    spoil("home", [0])
    assert not same(first, trained("d", epochs=1)[0])


def test_the_best_validation_epoch_is_kept():
    save_site("home", 24)
    run = own_run(pretrain="scratch", transfer="linear", targets=None, epochs=10, lr=0.3)
    history, scores = stages.infer(run).history, stages.score(run)
    assert scores["value"][0] == pytest.approx(history["val_auc"].max()) and scores["value"][0] > 0.9


def test_a_picture_that_is_also_scored_does_not_train():
    save_site("home", 24)
    save_site("away", 12, seed=1)
    Path("away/3.png").write_bytes(Path("home/5.png").read_bytes())
    Path("away/4.png").write_bytes(Path("home/20.png").read_bytes())
    study = own_run().dataset
    assert [len(split) for split in study.splits.values()] == [14, 6, 12]
    assert "2 examples are left out of train, as another split has them too: 4.png, 5.png" in " ".join(study.notes)
    assert stages.audit(study).rows == []


def test_one_pretraining_serves_every_transfer_and_the_comparisons_are_drawn(monkeypatch):
    save_site("home", 24)
    save_site("away", 12, seed=1)
    runs = [
        own_run(pretrain=method, transfer="linear", labels=labels)
        for method in ("mae", "scratch")
        for labels in (2, "full")
    ]
    stages.score(runs[0])
    monkeypatch.setattr(pretraining, "pretrain", None)
    for run in [*runs, runs[0].but(transfer="finetune")]:
        stages.score(run)
    assert stages.infer(runs[0]).record["budget"] == {"examples": 4, "positives": {"cat": 2, "dog": 2}}
    results = report(runs)
    away = results.transfers.query("split == 'away'").pivot(index="labels", columns="pretrain", values="value")
    wins = (np.sign(away["mae"] - away["scratch"]).mean() + 1) / 2
    assert results.ranks[["comparisons", "mae", "scratch"]].values.tolist() == [[2, 2 - wins, 1 + wins]]
    assert [line.get_xdata().tolist() for line in plots.label_efficiency(results.transfers).axes[1].lines[:2]] == [
        [4, 16]
    ] * 2
    assert len(plots.shift(results.transfers).axes) == 1 and "auc on away" in results.markdown()
    assert results.published_ranks.set_index("modality").loc["ecg"].idxmin() == "shed"


def test_a_checkpoint_predicts_alike_on_the_other_framework_and_on_other_data(capsys):
    save_site("home", 24)
    save_site("away", 12, seed=1)
    ours = stages.infer(run := own_run()).table("away")
    ported = Run("benchmd", dataset="away", checkpoint=run.folder, backend="mindspore")
    assert stages.infer(ported).table("test").iloc[:, 2:].to_numpy() == pytest.approx(
        ours.iloc[:, 2:].to_numpy(), abs=1e-5
    )
    pd.read_csv("away/cases.csv")[["file"]].to_csv("away/new.csv", index=False)
    unlabelled = stages.infer(ported.but(dataset="away/new.csv", backend="pytorch")).table()
    assert unlabelled.iloc[:, 1:].equals(ours.iloc[:, 2:])
    assert printed(capsys, "score", run.folder, "--split", "away", "--metrics", "auc")["scores"][0]["n"] == 12
    assert "Use it in benchmd" in refused(capsys, "run", "medmnist", *flags(dataset="phantom", checkpoint=run.folder))


def test_a_changed_source_does_not_become_a_checkpoints_test_set():
    save_site("home", 24)
    stages.infer(run := own_run(pretrain="scratch", targets=None))
    save_site("home", 26)
    study = Run("benchmd", dataset="home", checkpoint=run.folder).dataset
    assert study.scored == ("test",) and study.splits["test"].ids.tolist() == ["24.png", "25.png"]


def test_a_checkpoint_without_digests_is_not_scored_on_the_named_set_that_trained_it():
    for name in ("messidor2", "jinchi"):
        WRITERS[name](Path(name))
    stages.infer(run := own_run(modality=None, dataset="./messidor2", targets=None, pretrain="scratch", epochs=1))
    weights, card = read_weights(run.folder / "weights.safetensors")
    write_weights(Path("old.safetensors"), weights, card | {"seen_images": None})
    next(Path("messidor2/IMAGES").iterdir()).unlink()  # the split is now drawn anew
    old = Run("benchmd", dataset="./messidor2", targets="./jinchi", checkpoint="old.safetensors")
    assert old.dataset.scored == ("jinchi",)
    with pytest.raises(medbench.MedbenchError, match="trained on messidor2, and does not say on which cases"):
        _ = old.but(dataset="./jinchi", targets="./messidor2").dataset
    assert "leaky" in old.but(dataset="./jinchi", targets="./messidor2", allow_leaks=True).mark


def test_another_batch_size_keeps_the_number_of_steps():
    save_site("home", 48)
    recipe = Recipe(**own_run(epochs=None, batch_size=4, targets=None).plan.settings["training"])
    assert (recipe.epochs, recipe.total_steps(recipe.steps_per_epoch(40))) == (10, 100)


def test_jinchi_is_scored_in_its_own_classes():
    for name in ("messidor2", "jinchi"):
        WRITERS[name](Path(name))
    run = own_run(modality=None, dataset="./messidor2", targets="./jinchi", pretrain="scratch", epochs=1)
    stages.summarize(run)
    external = Run("benchmd", dataset="./jinchi", checkpoint=run.folder)
    tables = [stages.infer(run).table("jinchi"), stages.infer(external).table("test")]
    assert tables[0].columns[2:].tolist() == [f"score: grade {each}" for each in ("0", "1 or 2", "3", "4")]
    assert tables[0].iloc[:, 1:].equals(tables[1].iloc[:, 1:]) and np.allclose(tables[0].iloc[:, 2:].sum(axis=1), 1)


def test_a_scan_takes_the_highest_of_its_windows():
    run = Run("benchmd", modality="ct", dataset="phantom", limit=6, size=16, pretrain="scratch", epochs=1)
    stages.infer(run)
    card, windows = read_metadata(run.folder / "weights.safetensors"), run.dataset.splits["val"]
    logits = np.random.default_rng(0).normal(size=(card.encoding.batch_size, 2))
    scans = predict(lambda batch: logits, card, windows)
    assert scans.scores == pytest.approx(1 / (1 + np.exp(-logits[:12].reshape(6, 2, 2).max(1))))
    assert (scans.labels == windows.labels.reshape(6, 2, 2).max(1)).all() and len(set(scans.ids)) == 6


def test_merged_classes_sum_their_scores_and_common_ones_need_ten_positives():
    cases = Predicted(np.arange(2), np.arange(2), np.array([[1, 2, 4, 8, 16.0]] * 2), np.array([1, 4]))
    merged = merge_classes(cases, tuple("abcde"), {"b or c": (1, 2)})
    assert (merged.scores[0].tolist(), merged.labels.tolist()) == ([1, 6, 8, 16], [1, 3])
    assert merged.classes.tolist() == ["a", "b or c", "d", "e"]
    labels, scores = np.repeat([0, 1, 2], [15, 10, 9]), np.random.default_rng(0).random((34, 4))
    predictions = Predictions(
        "multiclass", tuple("abcd"), {"away": Predicted(np.arange(34), np.arange(34), scores, labels)}
    )
    scorer = scoring.scorer(predictions, "away", ["auc"])
    expected = np.mean([roc_auc_score(labels == at, scores[:, at]) for at in (0, 1)])
    assert scorer.evaluate(np.ones((1, 34)))["auc", "common"] == pytest.approx(expected) and "(1): d" in scorer.notes[0]


ENCODERS = """
from torch import nn

def plain(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[1] * shape[2], 7))

class Tokens(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).flatten(2).transpose(1, 2)

class Mixer(nn.Module):
    def __init__(self, channels, patch):
        super().__init__()
        self.embed, self.encode = Tokens(channels, 6, patch, patch), nn.Sequential(nn.Linear(6, 5), nn.Tanh())

    def forward(self, x):
        return self.encode(self.embed(x)).amax(1)
"""


def test_a_users_encoder_plugs_in():
    save_site("home", 24)
    Path("mine.py").write_text(ENCODERS)
    assert weights_of(own_run(model="mine.py:plain", pretrain="scratch", targets=None))["head.weight"].shape == (2, 7)
    for method in ("emix", "shed", "mae"):
        assert weights_of(own_run(model="mine.py:Mixer", pretrain=method, targets=None))["head.weight"].shape == (2, 5)
    with pytest.raises(medbench.MedbenchError, match="needs a layer `embed`"):
        stages.infer(own_run(model="mine.py:plain", targets=None))


def test_imagenet_weights_come_from_a_file():
    import timm
    from safetensors.torch import save_file

    save_site("home", 24)
    save_file(
        stored := timm.models.VisionTransformer(32, 8, embed_dim=64, depth=1, num_heads=1).state_dict(),
        "vit.safetensors",
    )
    weights = weights_of(own_run(pretrain="imagenet", weights="vit.safetensors", transfer="linear", targets=None))
    assert np.array_equal(weights["encoder.encode.blocks.0.mlp.1.weight"], stored["blocks.0.mlp.fc1.weight"])


def test_the_cache_is_reused_renewed_and_repaired():
    save_site("home", 24)

    def inputs():
        return own_run(targets=None).dataset.splits["train"].images[:]

    before, (cached, _) = inputs(), sorted(Path("cache").rglob("*.f16"), key=lambda path: -path.stat().st_size)
    written = cached.stat().st_ino
    assert np.array_equal(inputs(), before) and cached.stat().st_ino == written
    cached.write_bytes(cached.read_bytes()[:100])
    assert np.array_equal(inputs(), before)
    Image.new("L", (16, 16), 9).save("home/0.png")
    assert (inputs() != before).any(axis=(1, 2, 3)).sum() == 1


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"dataset": "shhs"}, "shhs is not on disk. Get it from"),
        ({"dataset": "ptbxl", "modality": "ct"}, "ptbxl is ecg data"),
        ({"dataset": "ptbx"}, "Did you mean 'ptbxl'"),
        ({"pretrain": "imagenet"}, "are for 2D images"),
        ({"dataset": "bare.csv", "modality": "cxr"}, "has no label column"),
        ({"labels": "0"}, "number of labels per class"),
        ({"dataset": "home", "modality": "cxr", "targets": "away"}, "away has the classes [cow]"),
    ],
)
def test_mistakes_are_named(params, cause, capsys):
    save_site("home", 12)
    save_site("away", 12, 1, ("cat", "cow"))
    Path("bare.csv").write_text("file,age\nhome/0.png,1")
    assert cause in refused(capsys, "run", "benchmd", *flags(**params))


def test_the_catalogue_tells_of_all_19(capsys):
    assert medbench.cli.main(["data", "list"]) == 0
    listed = capsys.readouterr().out.partition("benchx\n")[0]
    assert [listed.count(f"      {key}: ") for key in ("licence", "source", "layout", "on disk")] == [19] * 4
    assert len(set(scoring.published_table()["dataset"])) == 19

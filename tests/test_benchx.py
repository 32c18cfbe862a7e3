"""BenchX's four tasks, from parameters to summary."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import flags, overall, refused

from medbench import MedbenchError, Run, check_port, compare, score, stages
from medbench.benchmarks.benchx import classification, recipes
from medbench.benchmarks.benchx.datasets import phantom
from medbench.metrics import meteor
from medbench.models.weights import read_weights
from medbench.training.vision import part

QUICK = {"dataset": "phantom", "limit": 16, "pretrain_steps": 2, "size": 32}
TASKS = {"classification": "auc", "segmentation": "mdice", "report": "bleu4", "retrieval": "hit@1"}
NET = """
import torch
def maps(channels):
    return torch.nn.Sequential(torch.nn.Conv2d(channels, 6, 8, 8), torch.nn.ReLU())
def flat():
    return torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten())
"""


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    monkeypatch.setattr(meteor, "program", lambda: None)


@pytest.fixture(autouse=True)
def small_corpus(monkeypatch, request):
    if "learns" not in request.node.name:
        monkeypatch.setattr(phantom, "PRETRAINING_PATIENTS", 24)


def quick(task="classification", **changes):
    usual = {"task": task, "epochs": 1} | ({"search": False} if task == "classification" else {})
    return Run("benchx", **QUICK | usual | changes)


def on_test(table):
    return table[table["split"] == "test"].set_index("metric")


@pytest.mark.parametrize("task", TASKS)
def test_each_task_runs_and_its_checkpoint_predicts_alike_on_the_other_framework(task):
    run = quick(task)
    summary = stages.summarize(run)
    assert summary.scores["metric"][0] == TASKS[task] == summary.baseline["metric"][0]
    assert "SYNTHETIC, REDUCED" in summary.markdown() and summary.published.empty
    ours = overall(summary.scores.query("split == 'test'"))
    assert overall(score(None, run.folder, metrics=[TASKS[task]])) == pytest.approx({TASKS[task]: ours[TASKS[task]]})
    ported = Run("benchx", task=task, dataset="phantom", limit=16, checkpoint=run.folder, backend="mindspore")
    assert overall(stages.score(ported).query("split == 'test'")) == pytest.approx(ours, abs=2e-3, nan_ok=True)
    assert ported.plan.model == run.plan.model
    assert compare(None, {"a": run.folder, "b": ported.folder})["value"][0] == pytest.approx(0, abs=2e-3)


@pytest.mark.parametrize("task", ["classification", pytest.param("segmentation", marks=pytest.mark.long)])
def test_both_frameworks_pretrain_and_train_to_the_same_scores(task):
    first, second = (stages.infer(quick(task, backend=name)).split()[1].scores for name in ("pytorch", "mindspore"))
    np.testing.assert_allclose(first, second, atol=0.02)


def test_seeds_fractions_and_searched_settings_share_one_encoding_and_one_pretraining():
    runs = [quick(fraction=10), quick(search=True), quick(seed=1), quick(fraction="1%", seed=2)]
    records = [stages.infer(run).record for run in runs]
    assert sum(record["features"]["computed"] for record in records) == 3 * 16
    assert [record["features"]["computed"] for record in records[2:]] == [0, 0]
    assert [record["pretraining"]["reused"] for record in records] == [False, True, True, True]
    assert len({run.folder for run in runs}) == 4


def test_the_search_takes_the_best_on_validation_and_keeps_what_the_user_fixed():
    inference = stages.infer(quick(search=True, layer_norm=True, epochs=3))
    table = inference.search
    assert len(table) == 3 and table["layer_norm"].all()
    assert table["chosen"].tolist() == (table.index == (table["val_auc"] - 1e-3 * table["val_loss"]).idxmax()).tolist()
    scores = stages.score(quick(search=True, layer_norm=True, epochs=3))
    assert overall(scores.query("split == 'val'"))["auc"] == pytest.approx(table["val_auc"][table["chosen"]].item())


def test_an_interrupted_search_goes_on_and_ends_as_an_undisturbed_one(monkeypatch):
    undisturbed = stages.infer(quick(search=True))
    monkeypatch.setenv("MEDBENCH_RUNS", "again")
    fit, calls = classification.train_classifier, []

    def counted(*arguments, **options):
        calls.append(arguments[0].recipe.lr)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return fit(*arguments, **options)

    monkeypatch.setattr(classification, "train_classifier", counted)
    with pytest.raises(KeyboardInterrupt):
        stages.infer(quick(search=True))
    resumed = stages.infer(quick(search=True))
    assert len(calls) == 7
    pd.testing.assert_frame_equal(resumed.search, undisturbed.search)
    np.testing.assert_array_equal(resumed.split()[1].scores, undisturbed.split()[1].scores)


def test_test_labels_have_no_bearing_on_the_model():
    run, other = quick(search=True), quick(search=True)
    test = run.dataset.splits["test"]
    splits = run.dataset.splits | {"test": replace(test, labels=1 - test.labels)}
    other.dataset = replace(run.dataset, splits=splits, checksum="other")
    np.testing.assert_array_equal(*(stages.infer(each).split()[1].scores for each in (run, other)))


def encoder_weights(run):
    stages.infer(run)
    return part(read_weights(run.folder / "weights.safetensors")[0], "encoder")


def test_a_probe_leaves_the_encoder_alone_and_finetuning_moves_it_by_its_own_rate(backend):
    frozen = encoder_weights(quick(backend=backend, model="untrained"))
    moved = [
        encoder_weights(quick(backend=backend, model="untrained", transfer="finetune", encoder_rate=rate))[
            "first.0.weight"
        ]
        - frozen["first.0.weight"]
        for rate in (1, 0.1)
    ]
    assert not frozen["first.1.running_mean"].any()
    assert np.abs(moved[1]).sum() / np.abs(moved[0]).sum() == pytest.approx(0.1, rel=0.01)


def save_resnet(name="resnet.pth"):
    import torch
    import torchvision

    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18().state_dict(), name)
    return name


@pytest.mark.parametrize(
    "task",
    [
        "classification",
        pytest.param("segmentation", marks=pytest.mark.long),
        pytest.param("report", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.slow)])
def test_the_papers_recipes_take_a_few_steps_and_are_never_called_unchanged(task, backend, monkeypatch):
    monkeypatch.setattr(recipes, "_PAPER_SEGMENTATION", replace(recipes._PAPER_SEGMENTATION, epoch_steps=2))
    run = quick(task, recipe="paper", model=save_resnet(), backend=backend, limit=4, batch_size=2, size=64)
    inference = stages.infer(run)
    assert run.plan.recipe.startswith("modified paper (") and run.plan.reduced
    assert np.isfinite(inference.history["train_loss"]).all() and inference.record["features"]["reused"] == 0


@pytest.mark.parametrize("task", TASKS)
def test_a_users_encoder_serves_every_task(task):
    Path("net.py").write_text(NET)
    inference = stages.infer(quick(task, model="net.py:maps"))
    assert inference.record["features"]["computed"] == 3 * 16 and len(inference.table()) == 16


def test_a_users_encoder_with_no_map_cannot_segment(capsys):
    Path("net.py").write_text(NET)
    message = refused(capsys, "run", "benchx", *flags(**QUICK, task="segmentation", model="net.py:flat"))
    assert "shaped (2, 48). This task needs (cases, channels, side, side)" in message


def save_embeddings(run, **changes):
    """The labels themselves, in another order than the dataset's."""
    ids, labels = (
        np.concatenate([getattr(split, name) for split in run.dataset.splits.values()]) for name in ("ids", "labels")
    )
    np.savez("mine.npz", **{"ids": ids[::-1], "images": labels[::-1] - 0.5, "reports": labels[::-1] - 0.5} | changes)


def test_precomputed_embeddings_are_matched_by_id():
    save_embeddings(quick())
    assert on_test(stages.score(quick("retrieval", model="mine.npz")))["value"]["hit@1"] == 1
    assert overall(stages.score(quick(model="mine.npz", epochs=60, lr=0.3)).query("split == 'test'"))["auc"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": np.arange(48)}, "lacks 16 of the cases: train-"),
        ({"ids": np.zeros(48, int)}, "repeats the ids 0"),
        ({"images": np.zeros((47, 4))}, "a row for each of the 48 ids"),
        ({"images": np.full((48, 4), np.nan)}, "NaN or infinite for train-"),
    ],
)
def test_faulty_embeddings_are_named(changes, message):
    save_embeddings(quick(), **changes)
    with pytest.raises(MedbenchError, match=message):
        stages.infer(quick(model="mine.npz"))


def test_swapping_a_classs_prompts_with_its_absences_mirrors_its_scores():
    Path("a.csv").write_text("class,prompt\neffusion,Fluid.\nno effusion,Dry.\n")
    Path("b.csv").write_text("Finding;Text\nNo Effusion;Fluid.\nEffusion;Dry.\n")
    first, second = (stages.infer(quick(transfer="zero-shot", prompts=name)).table() for name in ("a.csv", "b.csv"))
    np.testing.assert_allclose(first["score: effusion"], 1 - second["score: effusion"], atol=1e-5)
    np.testing.assert_allclose(first["score: nodule"], second["score: nodule"], atol=1e-5)
    assert first["score: effusion"].std() > 0
    Path("a.csv").write_text("class,prompt\nefusion,Fluid.\n")
    with pytest.raises(MedbenchError, match="line 2: 'efusion' is none of the classes"):
        _ = quick(transfer="zero_shot", prompts="a.csv").plan


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"fraction": 50}, "Give 1, 10 or 100"),
        ({"fraction": "1.0"}, "Give 1, 10 or 100"),
        ({"task": "report", "transfer": "finetune"}, "Only classification takes transfer"),
        ({"task": "segmentation", "batch_size": 1}, "2 or more"),
        ({"model": "absent.pth"}, "do not exist"),
        ({"model": "absent.npz"}, "Cannot read absent.npz"),
    ],
)
def test_a_wrong_request_gets_one_message(params, message, capsys):
    assert message in refused(capsys, "run", "benchx", *flags(**QUICK | params))


def test_a_checkpoint_stays_with_its_task_and_its_benchmark(capsys):
    stages.infer(run := quick("segmentation", model="untrained"))
    given = flags(dataset="phantom", checkpoint=run.folder)
    assert 'Set task="segmentation"' in refused(capsys, "run", "benchx", *given)
    assert "Use it in benchx" in refused(capsys, "run", "openmedia", *given)


@pytest.mark.slow
def test_the_encoder_is_timed_and_its_port_checked():
    port = check_port(quick(parity=True, timing=True))
    assert port.parity.passed and port.pairs["speed_ratio"][0] > 0


@pytest.mark.parametrize("task", ["retrieval", pytest.param("report", marks=pytest.mark.slow)])
@pytest.mark.parametrize("backend", ["pytorch", pytest.param("mindspore", marks=pytest.mark.slow)])
@pytest.mark.long
def test_the_small_encoder_learns_what_shuffling_the_images_takes_away(task, backend):
    run = Run("benchx", task=task, dataset="phantom", backend=backend)
    real, control = (stages.summarize(each) for each in (run, run.but(shuffle_images=True)))
    ours, trivial = (
        on_test(real.scores.query("group == 'all'")).loc[TASKS[task]],
        on_test(real.baseline).loc[TASKS[task]],
    )
    assert trivial["baseline"] + (ours["high"] - ours["low"]) < ours["low"] and ours["value"] < 1
    assert on_test(control.baseline)["low"][TASKS[task]] <= 0 <= on_test(control.baseline)["high"][TASKS[task]]


def save_table(name="own.csv", labels=("well", "ill"), rows=range(24), **columns):
    from PIL import Image

    for row in rows:
        Image.fromarray(np.random.default_rng(row).integers(256, size=(32, 32), dtype=np.uint8)).save(f"{row}.png")
    table = pd.DataFrame({"image": [f"{row}.png" for row in rows], **columns})
    table.assign(**{"label": [labels[row % 2] for row in rows]} if labels else {}).to_csv(name, index=False)
    return name


REPORTS = [f"The chest is {word} as on day{row}." for row, word in enumerate(["well", "ill"] * 12)]


def test_a_checkpoint_leaves_out_the_images_that_it_has_seen_and_classifies_unlabelled_ones():
    trained = stages.infer(run := quick("retrieval", dataset=save_table(report=REPORTS), limit=None))
    assert "aligned on 100%" in trained.title
    tested, reuse = run.dataset.splits["test"].ids.tolist(), {"benchmark": "benchx", "checkpoint": run.folder}
    longer = save_table("more.csv", rows=range(25), report=[*REPORTS, "New."])
    assert set(Run(**reuse, task="retrieval", dataset=longer).dataset.splits["test"].ids) == {*tested, "24.png"}
    Path("p.csv").write_text("class,prompt\ncough,Ill.\nno cough,Well.\nfever,Hot.\n")
    fresh = Run(**reuse, transfer="zero_shot", prompts="p.csv", dataset=save_table("new.csv", None, range(30, 34)))
    assert "trained or selected" not in " ".join(stages.summarize(fresh).notes)
    assert list(pd.read_csv(fresh.folder / "test_scores.csv")) == ["id", "score: cough", "score: fever"]


def test_references_full_of_unknown_words_lose_the_headline():
    summary = stages.summarize(
        quick("report", dataset=save_table(labels=("", "ill"), report=REPORTS), limit=None, model="untrained")
    )
    assert summary.scores["metric"][0] == "full_bleu4" and "12% of the truncated" in " ".join(summary.notes)


@pytest.mark.parametrize(
    ("labels", "prompts"), [(("other", "COVID-19"), [["No COVID-19."], ["COVID-19."]]), ((0, 1), None)]
)
def test_a_class_name_is_a_prompt_only_if_it_says_something(labels, prompts):
    run = quick(transfer="zero_shot", dataset=save_table(labels=labels))
    if prompts:
        assert sorted(run.plan.settings["prompts"]) == sorted(prompts)
    else:
        with pytest.raises(MedbenchError, match="say nothing of an image"):
            _ = run.plan


def test_an_encoders_file_is_told_from_another_of_its_name():
    assert quick(model=save_resnet()).plan.settings["encoder"].startswith("resnet-")


def test_retrieval_with_mgcas_checkpoint_embeds_as_its_published_code_does():
    import encoder_files as made
    import medvlp_files
    import torch
    from PIL import Image
    from torchvision import transforms

    built, tokenizer = medvlp_files.mgca(by_vit=False), made.save_tokenizer("words", "bert")
    run = Run("benchx", task="retrieval", dataset="phantom", limit=4, model=built.save("a.ckpt"), tokenizer="words")
    found, cases = stages.infer(run).split()[1], phantom.phantom("retrieval", 4).splits["test"]
    imagenet = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepared = transforms.Compose([transforms.Resize(224), transforms.ToTensor(), imagenet])
    images = torch.stack([prepared(Image.fromarray(image[..., 0]).convert("RGB")) for image in cases.images[:]])
    theirs = torch.stack([built.embedding(images), built.text(made.tokenised(tokenizer, cases.texts.tolist()))], 1)
    assert made.gap(found.embeddings, torch.nn.functional.normalize(theirs, dim=2)) < 1e-5


def test_shuffling_leaves_no_case_its_own_image():
    plain, shuffled = (quick(shuffle_images=choice, limit=3).dataset for choice in (False, True))
    for name, split in plain.splits.items():
        assert sorted(shuffled.splits[name].images.rows) == sorted(split.images.rows)
        assert (shuffled.splits[name].images.rows != split.images.rows).all()


def test_a_paper_run_that_the_paper_lacks_is_labelled_as_modified():
    run = Run("benchx", dataset="phantom", task="retrieval", recipe="paper", model="small")
    assert run.plan.recipe == "modified paper (settings=ours)"

from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import overall, printed, refused, resampled, save_masked
from PIL import Image
from scipy import ndimage
from sklearn import metrics as sk

from medbench import MedbenchError, Run, compare, score, stages
from medbench.metrics import localization
from medbench.metrics.localization import Localization


def blobs(seed, shape, cases=4):
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(cases, *shape)), (0, *[2] * len(shape)))
    return [
        np.digitize(field / field.std(), [0.2, 1])
        for field in (fields, fields + rng.normal(0, fields.std() / 3, fields.shape))
    ]


def by_monai(truth, pred, spacing):
    import torch
    from monai import metrics

    masks = [torch.tensor(np.stack([mask == index for index in range(3)], axis=1)) for mask in (pred, truth)]
    per_case = {
        "dice": metrics.compute_dice(*masks, include_background=False),
        "iou": metrics.compute_iou(*masks, include_background=False),
        "hd95": metrics.compute_hausdorff_distance(*masks, percentile=95, spacing=spacing),
        "surface_dice": metrics.compute_surface_dice(*masks, [1.0, 1.0], spacing=spacing),
    }
    return {name: values.double().mean().item() for name, values in per_case.items()}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "spacing"), [((30, 24), (0.7, 1.3)), ((10, 14, 12), (2.5, 0.8, 0.9))])
def test_segmentation_agrees_with_monai_and_scikit_learn(seed, shape, spacing):
    truth, pred = blobs(seed, shape)
    expected = by_monai(truth, pred, spacing)
    expected["mdice"] = sk.f1_score(truth.ravel(), pred.ravel(), average="macro")
    expected["pooled_dice"] = sk.f1_score(truth.ravel(), pred.ravel(), labels=[1, 2], average="macro")
    assert overall(score(truth, pred, "segmentation", resamples=0, spacing=spacing)) == pytest.approx(
        expected, rel=1e-6
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_real_hippocampus_volumes_agree_with_monai(real_data):
    Path("truth").mkdir(), Path("pred").mkdir()
    expected = []
    for path in sorted(real_data("msd_hippocampus/Task04_Hippocampus/labelsTr").glob("[!.]*"))[:5]:
        image = nibabel.load(path)
        truth = np.asarray(image.dataobj)
        pred = np.roll(truth, (1, 2), (0, 1))
        Path("truth", path.name).symlink_to(path)
        nibabel.save(nibabel.Nifti1Image(pred, image.affine), Path("pred", path.name))
        expected.append(by_monai(truth[None], pred[None], [float(side) for side in image.header.get_zooms()]))
    means = {name: np.mean([case[name] for case in expected]) for name in expected[0]}
    assert overall(score("truth", "pred", metrics=list(means))) == pytest.approx(means, rel=1e-6)


def test_real_lung_masks_need_their_ignore_label(real_data):
    folder = real_data("covid_cxr/lung_masks")
    with pytest.raises(MedbenchError, match=r"0, 127, 255.*--ignore"):
        score(folder, folder, metrics=["dice"])
    assert score(folder, folder, metrics=["dice"], ignore=127).loc[0, ["value", "n"]].tolist() == [1, 90]


def test_the_conventions_on_paper():
    truth, pred = np.zeros((2, 4, 5, 5), int)
    truth[0, 1:4, 1:4] = pred[0, 1:4, 1:4] = truth[1, 0, 0] = pred[1, 3, 4] = 1
    values = overall(score(truth[:2], pred[:2], "segmentation", spacing=[2]))
    assert (values["dice"], values["pooled_dice"], values["hd95"]) == pytest.approx((0.5, 0.9, 5))
    pred[2, 0, 0] = 1
    table = score(truth, pred, "segmentation", ["dice", "hd95"])
    assert table["value"][0] == pytest.approx(1 / 3) and table["n"].tolist() == [3, 2]
    assert "both sides, and are left out: 1" in repr(table) and "score 0 and have no hd95: 1" in repr(table)
    truth[2, 0, 0] = 9
    assert overall(score(truth, pred, "segmentation", ["dice"], ignore=9)) == {"dice": 0.5}
    assert compare(truth, {"a": pred, "b": truth}, "segmentation", ["dice"], ignore=9)["value"][0] == 0.5


def save(folder, masks, convert=lambda mask: Image.fromarray(mask.astype(np.uint8)), name="{:03}.png"):
    Path(folder).mkdir(exist_ok=True)
    for number, mask in enumerate(masks):
        convert(mask).save(Path(folder, name.format(number)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda mask: Image.fromarray(mask.astype(np.uint8) * 255),
        lambda mask: Image.fromarray(mask.astype(np.uint8) * 255).convert("RGBA"),
        lambda mask: Image.fromarray(mask.astype(np.uint16) * 65_535),
        Image.fromarray,
    ],
)
def test_masks_as_people_save_them_score_the_same(convert, capsys):
    truth, pred = (masks > 0 for masks in blobs(0, (20, 24)))
    save("truth", truth), save("pred", pred, convert, "{}.PNG")
    Path("pred/.DS_Store").touch()
    assert printed(capsys, "score", "pred", "--truth", "truth")["scores"] == score(truth, pred, "segmentation").to_dict(
        "records"
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: Path("pred/001.png").unlink(), "'001.png' has no prediction in pred"),
        (
            lambda: save("pred", [np.zeros((24, 20))]),
            "pred/000.png is shaped (24, 20), and truth/000.png is (20, 24). Put",
        ),
        (lambda: save("pred", [np.zeros((10, 12))]), "Resample it"),
        (lambda: save("pred", [np.arange(480).reshape(20, 24) % 256]), "neither 0/255 nor class indices"),
        (lambda: Image.new("RGB", (24, 20), "red").save("pred/000.png"), "by colour"),
        (lambda: Path("pred/000.png").write_text("x"), "pred/000.png is not a readable mask"),
    ],
)
def test_a_faulty_mask_is_named(fault, message, capsys):
    save("truth", blobs(0, (20, 24))[0]), save("pred", blobs(0, (20, 24))[1])
    fault()
    assert message in refused(capsys, "score", "pred", "--truth", "truth")


def test_nifti_spacing_is_used_and_another_orientation_is_refused(capsys):
    truth, pred = (masks[0].astype(np.uint8) for masks in blobs(0, (10, 12, 14)))
    for name, mask, scales in (
        ("t", truth, [2, 1, 3]),
        ("p", pred, [2, 1, 3]),
        ("flipped", pred, [-2, 1, 3]),
        ("far", pred, [1, 1, 1]),
    ):
        nibabel.save(nibabel.Nifti1Image(mask, np.diag([*scales, 1.0])), f"{name}.nii.gz")
    assert overall(score("t.nii.gz", "p.nii.gz")) == overall(score([truth], [pred], "segmentation", spacing=(2, 1, 3)))
    assert "oriented LAS, and t.nii.gz is RAS" in refused(capsys, "score", "flipped.nii.gz", "--truth", "t.nii.gz")
    assert "another origin, spacing" in refused(capsys, "score", "far.nii.gz", "--truth", "t.nii.gz")


def maps(seed, digits):
    rng = np.random.default_rng(seed)
    masks = rng.random((12, 20, 20)) < 0.2 * (np.arange(12) % 3)[:, None, None]
    return masks, (0.15 * masks + 0.8 * rng.random(masks.shape)).round(digits)


@pytest.mark.parametrize(("seed", "digits"), [(0, 1), (1, 2), (2, 15)])
def test_localization_agrees_with_scikit_learn(seed, digits):
    masks, scores = maps(seed, digits)
    expected = {
        "pixel_auc": sk.roc_auc_score(masks.ravel(), scores.ravel()),
        "auc": sk.roc_auc_score(masks.any(axis=(1, 2)), scores.max(axis=(1, 2))),
        "dice": np.mean(
            [sk.f1_score(mask.ravel(), map_.ravel() > 0.6) for mask, map_ in zip(masks, scores, strict=True)]
        ),
    }
    assert overall(score(masks, scores, "localization", threshold=0.6)) == pytest.approx(expected, abs=1e-12)
    drawn, ours = resampled(Localization(lambda: zip(masks, scores, strict=True), ["pixel_auc"], 0.5), seed)
    assert ours["pixel_auc", "all"] == pytest.approx(
        sk.roc_auc_score(masks[drawn].ravel(), scores[drawn].ravel()), abs=1e-4
    )


def test_many_distinct_scores_are_rounded_and_it_is_said(monkeypatch):
    monkeypatch.setattr(localization, "MOST_DISTINCT_SCORES", 4500)
    masks, scores = maps(0, 15)
    table = score(masks, scores, "localization", ["pixel_auc"])
    assert table["value"][0] == pytest.approx(sk.roc_auc_score(masks.ravel(), scores.ravel()), abs=1e-3)
    assert "rounds the scores" in repr(table)
    with pytest.raises(MedbenchError, match=r"pred\[0\] runs from .* needs probabilities"):
        score(masks, scores * 5, "localization")


def test_a_stored_run_of_masks_says_how_it_was_read():
    save_masked("mine")
    run = Run("openmedia", task="segmentation2d", dataset="mine", epochs=1, timing=False, parity=False)
    stages.infer(run)
    (line,) = score(None, run.folder, resamples=0).attrs["read"]
    assert line.startswith(f"{run.folder}: test cases; segmentation2d")

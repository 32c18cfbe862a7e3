"""Volumes in any order of memory, their cache, and the parameters `patch` and `spacing`."""

from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

import medbench
from medbench import MedbenchError, Run, arrays, stages
from medbench.data.cases import packed
from medbench.data.geometry import resize
from medbench.training.checkpoint import find_metadata
from medbench.training.preprocessing import Preprocessing
from medbench.training.segmenter import likeliest
from medbench.training.views import View

SHORT = {"task": "segmentation3d", "dataset": "ct/cases.csv", "epochs": 1, "parity": False, "timing": False}


def layouts(volume):
    """The same values, with the axes in each order of memory and one of them running backwards."""
    for order in permutations(range(3)):
        yield np.flip(np.flip(volume, order[0]).transpose(order).copy().transpose(np.argsort(order)), order[0])


def save_case(case, shift=0):
    mask = np.zeros((24, 20, 12), np.uint8)
    mask[4 + shift : 14, 5:15, 3:9] = 1
    image = np.random.default_rng(case).integers(-1000, -900, mask.shape, np.int16) + 1000 * mask.astype(np.int16)
    for name, voxels in (("mask", mask), *[("image", image)] * (not shift)):
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1.0, 1.0, 3.0, 1.0])), f"ct/{name}{case}.nii.gz")


@pytest.fixture
def ct():
    Path("ct").mkdir()
    rows = [f"image{at}.nii.gz,mask{at}.nii.gz,{split}" for at, split in enumerate(["train", "train", "val", "test"])]
    Path("ct/cases.csv").write_text("\n".join(["image,mask,split", *rows]))
    for case in range(4):
        save_case(case)


def test_no_result_depends_on_how_a_volume_lies_in_memory(monkeypatch):
    monkeypatch.setattr(arrays, "_SMALL", 0)
    volume = np.pad(np.random.default_rng(0).random((9, 40, 6), np.float32), [(1, 2), (3, 0), (0, 4)])
    larger = torch.nn.functional.interpolate(torch.tensor(volume)[None, None], (30, 70, 10), mode="trilinear")[0, 0]
    smaller = resize(resize(volume, (11, 4)).transpose(2, 1, 0), (5,)).transpose(2, 1, 0)
    for each in layouts(volume):
        np.testing.assert_allclose(resize(each, (30, 70, 10)), larger, atol=1e-5)
        np.testing.assert_allclose(resize(each, (5, 11, 4)), smaller, atol=1e-5)
        assert arrays.bounding_box(each) == np.s_[1:10, 3:43, 0:6]
        assert arrays.contiguous(each).flags.c_contiguous
        np.testing.assert_array_equal([arrays.contiguous(each), packed(each)()], [volume, volume])


@pytest.mark.parametrize("seed", range(4))
def test_enlarging_only_around_what_is_found_gives_the_whole_mask(seed):
    logits = np.random.default_rng(seed).normal(-2.5, 1, (3, 7, 6, 5)).astype(np.float32)
    logits[seed % 3] = -1
    whole = torch.nn.functional.interpolate(torch.tensor(logits)[None], (40, 23, 9), mode="trilinear")[0].numpy()
    np.testing.assert_array_equal(likeliest(logits, (40, 23, 9)), np.vstack([0 * whole[:1], whole]).argmax(axis=0))


@pytest.mark.parametrize(("origin", "sign"), [(2, 1), (-2, 1), (7, 1), (-9, 1), (20, 1), (5, -1), (11, -1)])
def test_a_window_is_a_crop_with_zeros_beyond_the_edge(origin, sign):
    source = np.arange(1, 9 * 2 * 2 + 1).reshape(1, 9, 2, 2)
    padded = np.pad(source, [(0, 0), (20, 20), (0, 0), (0, 0)])
    expected = padded[:, 20 + origin : 24 + origin] if sign > 0 else padded[:, 16 + origin : 20 + origin][:, ::-1]
    np.testing.assert_array_equal(View((4, 2, 2), np.diag([sign, 1, 1]), np.array([origin, 0, 0]))(source), expected)


def test_each_volume_is_resampled_once_and_again_when_it_changes(ct, monkeypatch):
    conform, calls = Preprocessing.conform, []
    monkeypatch.setattr(Preprocessing, "conform", lambda *given: calls.append(1) or conform(*given))

    def trained(store, **changes):
        calls.clear()
        monkeypatch.setenv("MEDBENCH_RUNS", store)
        return stages.infer(Run("openmedia", **SHORT | changes)).record["history"], len(calls)

    history, count = trained("first")
    assert count == 4 and trained("second") == (history, 0)
    for path in Path("cache/resampled").glob("*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    assert trained("after damage") == (history, 4)
    assert trained("coarser", spacing=2)[1] == 4
    save_case(0, shift=3)
    assert trained("with another mask")[0] != history


def test_patch_and_spacing_reach_the_network_and_its_checkpoint(ct):
    run = Run("openmedia", **SHORT, patch="16x8x8", spacing=[1.5, 2, 2])
    (mask,) = medbench.load(run).predict("ct/image3.nii.gz")
    metadata = find_metadata(run.folder)
    assert (metadata.preprocessing.space, metadata.voxel_mm, mask.shape) == ((16, 8, 8), (1.5, 2, 2), (24, 20, 12))
    assert "patch=16×8×8, spacing=1.5×2×2" in run.plan.recipe
    assert {run.but(patch=form).folder for form in ("[16, 8, 8]", "16,8,8", (16, 8, 8), "16 × 8 × 8")} == {run.folder}
    assert run.but(patch=8).params.patch == (8, 8, 8)
    assert "16×8×8" in medbench.report([run, run.but(patch=8)]).markdown()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"patch": 20}, "multiples of 8"),
        ({"patch": "16x16"}, "one for each axis"),
        ({"spacing": 0}, "greater than 0"),
        ({"spacing": "nan"}, "finite"),
        ({"spacing": 0.01}, "the limit is 500,000,000"),
        ({"spacing": 2, "size": 64}, "one of the two"),
        ({"patch": 32, "task": "segmentation2d"}, "for volumes"),
    ],
)
def test_a_patch_or_spacing_that_cannot_work_is_refused_before_training(ct, changes, words):
    with pytest.raises(MedbenchError, match=words):
        _ = Run("openmedia", **SHORT | changes).plan

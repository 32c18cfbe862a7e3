import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import arrays, refused, save_npz

from medbench import MedbenchError, Run
from medbench.io import archive


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung").absolute(),)


def changed(kind, change, **options):
    return {name: change(array) if name.endswith(kind) else array for name, array in arrays(**options).items()}


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("images", lambda images: images.astype(np.int64)),
        ("images", lambda images: images.astype(np.float32) / 255),
        ("images", lambda images: images[..., None]),
        ("images", lambda images: images[:, None]),
        ("images", np.asfortranarray),
        ("labels", np.ravel),
        ("labels", lambda labels: labels.astype(float)),
        ("labels", lambda labels: labels.astype(bool)),
        ("labels", lambda labels: labels + 1),
        ("labels", lambda labels: np.eye(2)[labels[:, 0]]),
        ("labels", lambda labels: np.array(["benign", "malignant"])[labels]),
    ],
)
def test_arrays_as_people_save_them_read_like_clean_ones(kind, change):
    dataset, clean = Run(dataset=save_npz(**changed(kind, change))).dataset, arrays()
    assert dataset.task == "binary"
    for name, split in dataset.splits.items():
        np.testing.assert_array_equal(split.images[:], clean[f"{name}_images"][..., None])
        np.testing.assert_array_equal(split.labels, clean[f"{name}_labels"][:, 0])


@pytest.mark.parametrize(
    ("stored", "shape"), [((9, 9, 3), (9, 9, 3)), ((9, 9, 9), (9, 9, 9, 1)), ((9, 14), (9, 14, 1))]
)
def test_colour_and_volumes_are_told_apart(stored, shape):
    dataset = Run(dataset=save_npz(**arrays(stored, classes=3))).dataset
    assert (dataset.shape, dataset.task) == (shape, "multiclass")


def test_large_arrays_are_extracted_once_and_mapped(monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_IN_MEMORY_BYTES", 2000)
    np.savez_compressed("big.npz", **arrays())
    images = Run(dataset="big.npz").dataset.splits["train"].images
    assert isinstance(images.array, np.memmap)
    np.testing.assert_array_equal(images[:][..., 0], arrays()["train_images"])
    (extracted,) = Path("cache").rglob("*.npy")
    written = extracted.stat().st_mtime_ns
    assert Run(dataset="big.npz", limit=8).dataset.splits["train"].images.array.filename == extracted.absolute()
    assert extracted.stat().st_mtime_ns == written


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:1000] + bytes(50) + content[1050:],
        lambda content: b"",
        lambda content: b"<html>Sign in</html>",
        lambda content: pickle.dumps(Trap()),
    ],
)
def test_a_damaged_file_gives_one_message_and_leaves_nothing(damage, mapped, monkeypatch, capsys):
    monkeypatch.setattr(archive, "LARGEST_IN_MEMORY_BYTES", 0 if mapped else 10**9)
    path = save_npz()
    path.write_bytes(damage(path.read_bytes()))
    assert "mine.npz is corrupt, truncated or not an .npz" in refused(capsys, "run", "medmnist", "-p", "dataset", path)
    assert not (list(Path().rglob("*.npy")) or Path("runs").exists() or Path("sprung").exists())


def test_random_damage_never_crashes_or_changes_the_images():
    rng, clean = np.random.default_rng(0), arrays((5, 5), counts=(4, 2, 2))
    np.savez_compressed("clean.npz", **clean)
    refusals = 0
    for trial in range(300):
        content = bytearray(Path("clean.npz").read_bytes())
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        Path(f"{trial}.npz").write_bytes(content)
        try:
            splits = Run(dataset=f"{trial}.npz").dataset.splits
        except MedbenchError:
            refusals += 1
            continue
        assert list(splits) == ["train", "val", "test"]
        for name, split in splits.items():
            np.testing.assert_array_equal(split.images[:][..., 0], clean[f"{name}_images"])
            np.testing.assert_array_equal(split.labels, clean[f"{name}_labels"][:, 0])
    assert refusals > 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (arrays() | {"train_labels": np.array([Trap()] * 24)}, "pickled Python objects"),
        ({"x": np.zeros(3)}, "holds x. Save it with train_images"),
        (arrays() | {"val_labels": np.zeros(3)}, "val_labels is shaped (3,), for 8 images"),
        (arrays() | {"val_images": np.zeros((8, 9, 9), np.uint8)}, "differ in shape"),
        (arrays() | {"val_images": np.zeros((0, 12, 12), np.uint8)}, "val_images is uint8 shaped (0, 12, 12)"),
        (changed("images", lambda images: images - 500.0), "Window it"),
        (changed("images", lambda images: images * np.nan), "Window it"),
        (changed("labels", lambda labels: labels - 1.0), "has the label -1"),
        (changed("labels", lambda labels: labels / 2), "has the label 0.5"),
        (changed("labels", lambda labels: labels * np.nan), "train case 0 has no label"),
        (changed("labels", lambda labels: labels * 0), "all have one label"),
        ({name: array for name, array in arrays().items() if "val" not in name}, "no labelled val split"),
    ],
)
def test_wrong_contents_are_named(content, message, capsys):
    assert message in refused(capsys, "run", "medmnist", "-p", "dataset", save_npz(**content))
    assert not Path("sprung").exists()


def test_a_users_file_cannot_pass_for_an_official_set():
    run = Run(dataset=save_npz("breastmnist.npz"))
    assert (run.dataset.name, run.plan.comparable) == ("own-breastmnist", False)

import numpy as np
import pytest
from helpers import arrays, save_npz

from medbench import Run, stages
from medbench.data.phantom import CLASSES


def test_the_audit_finds_each_planted_fault_and_nothing_else():
    content = arrays(classes=3)
    assert stages.audit(Run(dataset=save_npz(**content))).rows == []
    content["train_images"][5] = 77
    content["train_images"][3] = content["train_images"][0]
    content["test_images"][1] = content["val_images"][0]
    content["val_labels"] %= 2
    patients = {"train_patients": np.arange(24), "val_patients": np.arange(8) + 23, "test_patients": np.arange(8) + 99}
    run = Run(dataset=save_npz(**content, **patients))
    expected = [
        ("class absent from a split", "2 in val"),
        ("blank image", "train[5]"),
        ("duplicates within a split", "train[0], train[3]"),
        ("duplicates shared between splits", "val[0], test[1]"),
        ("duplicates with conflicting labels", "val[0], test[1]"),
        ("patient shared between splits", "23 in train, val"),
    ]
    assert stages.audit(run).rows == expected
    assert stages.audit(run).rows == expected, "as read back from the store"


@pytest.mark.parametrize("task", CLASSES)
@pytest.mark.parametrize(("name", "shape"), [("phantom-rgb", (10, 10, 3)), ("phantom-3d", (10, 10, 10, 1))])
def test_phantoms_are_clean_marked_and_the_same_for_every_seed(task, name, shape):
    first, second = (Run(dataset=name, task=task, size=10, seed=seed).dataset for seed in (0, 1))
    assert (first.task, first.shape, first.mark) == (task, shape, "synthetic")
    assert stages.audit(first).rows == []
    np.testing.assert_array_equal(first.splits["test"].images[:], second.splits["test"].images[:])


def test_a_limit_keeps_rare_classes_and_is_nested():
    content = arrays(counts=(200, 8, 8))
    content["train_labels"] = (np.arange(200) == 150).astype(int)
    small, large = (Run(dataset=save_npz(**content), limit=limit).dataset for limit in (4, 50))
    assert small.balance()["train"].tolist() == [3, 1] and small.mark == "reduced"
    assert set(small.splits["train"].ids) < set(large.splits["train"].ids)
    np.testing.assert_array_equal(
        small.splits["train"].images[:][..., 0], content["train_images"][small.splits["train"].ids]
    )
    assert Run(dataset="mine.npz", limit=200).mark == ""

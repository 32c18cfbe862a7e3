"""The negative control: every case gets another's image, so that nothing but a leak can beat the baseline."""

from dataclasses import replace

import numpy as np

from medbench import files
from medbench.benchmarks.benchx.datasets import loading as datasets
from medbench.benchmarks.benchx.parameters import BenchXParameters
from medbench.data.cases import Dataset


def load(params: BenchXParameters) -> Dataset:
    dataset = datasets.load(params)
    if not params.shuffle_images:
        return dataset
    rng = np.random.default_rng(0)
    splits = {
        name: replace(split, images=split.images.subset(_nobodys_own(len(split), rng)))
        for name, split in dataset.splits.items()
    }
    note = (
        "The images are shuffled within each split, as a control. The scores should be no better than the baseline's."
    )
    checksum = files.fingerprint(dataset.checksum, "shuffled")
    return replace(
        dataset,
        name=f"{dataset.name}-shuffled",
        splits=splits,
        checksum=checksum,
        official_splits=False,
        notes=(*dataset.notes, note),
    )


def _nobodys_own(cases: int, rng: np.random.Generator) -> np.ndarray:
    """Each case takes the next one's image, in a random circle."""
    circle = rng.permutation(cases)
    return np.roll(circle, 1)[np.argsort(circle)]

"""The step of loading that benchmarks share: what a run's parameters and checkpoint say about reading its data."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from medbench import files
from medbench.core.parameters import Parameters, names_in
from medbench.data.choices import Choices, Seen
from medbench.errors import MedbenchError, listing
from medbench.io.archive import Archive
from medbench.targets import target_of
from medbench.training.checkpoint import CheckpointMetadata, find_checkpoint, read_metadata


def choices_of(params: Parameters, order: str | None = None) -> Choices:
    """`order` names the classes in their order, where the benchmark has a parameter for that."""
    given = params.model_dump(include={field.name for field in fields(Choices)})
    if params.checkpoint is None and params.checkpoint_classes is not None:
        raise MedbenchError("checkpoint_classes goes with a checkpoint. Set that too, or leave both unset.")
    seen = None if params.checkpoint is None else _seen(find_checkpoint(params.checkpoint), params.checkpoint_classes)
    return Choices(**given, order=names_in(order), seen=seen)


def _seen(path: Path, renamed: str | None) -> Seen:
    metadata = read_metadata(path)
    classes = names_in(renamed) or metadata.classes
    if len(classes) != len(metadata.classes):
        raise MedbenchError(
            f"checkpoint_classes has {len(classes)} names. Give one for each of the checkpoint's, in this order: "
            f"{listing(map(repr, metadata.classes), 30)}."
        )
    seen = Seen(
        metadata.trained_on, metadata.data_identity, metadata.data_checksum, metadata.synthetic, metadata.task, classes
    )
    seen = replace(seen, side=max(metadata.preprocessing.space))
    if (digests := metadata.seen_digests) is None:
        return replace(seen, **_held_out_ids(path, metadata))
    positive = classes[-1] if target_of(metadata.task).binary else None
    return replace(seen, positive=positive, full_scale=metadata.full_scale, digests=digests)


def _held_out_ids(checkpoint: Path, metadata: CheckpointMetadata) -> dict[str, Any]:
    """From the predictions of the run that trained the checkpoint, if it still lies in that run's folder."""
    manifest, path = files.read_json(checkpoint.with_name("manifest.json")), checkpoint.with_name("predictions.npz")
    params = manifest.get("params")
    if not path.is_file() or not isinstance(params, dict) or params.get("checkpoint"):
        return {}
    archive = Archive(path, files.checksum(path))
    # MedVision's ids are those of its questions, which name their cases' patients.
    column = "patients" if manifest.get("benchmark") == "medvision" else "ids"
    ids = {
        name: archive.read(f"{name}_{column}").astype(str) for name in ("val", "test") if f"{name}_ids" in archive.names
    }
    # BenchMD numbers the examples of one file after a colon.
    cases = {
        name: frozenset(case.rpartition(":")[0] or case if metadata.encoding else case for case in each.tolist())
        for name, each in ids.items()
    }
    return {
        "by_patient": column == "patients",
        "held_out": frozenset().union(*cases.values()),
        "tested": cases.get("test", frozenset()),
    }

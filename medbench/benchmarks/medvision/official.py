"""The real benchmark's questions, from an earlier run's records and the NIfTI files that they name."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from medbench import files, settings
from medbench.benchmarks.medvision import slices, windows
from medbench.benchmarks.medvision.parameters import MedVisionParameters
from medbench.benchmarks.medvision.prompts import states_sizes
from medbench.benchmarks.medvision.questions import Question, Questionnaire, selected
from medbench.data.cases import Scans, Split
from medbench.data.faults import Unusable
from medbench.errors import MedbenchError, ask, listing, parameter
from medbench.io.text import parse_json, read_text
from medbench.medvision.scorer import diagonals, labels, samples
from medbench.medvision.scorer.gathering import volume_of
from medbench.medvision.scorer.labels import LabelTables, UnknownLabel
from medbench.medvision.scorer.records import Record, fault_in, read_records
from medbench.medvision.scorer.request import PARSED
from medbench.medvision.scorer.tasks import PLANES, SUFFIXES, TASKS, SampleFile, TaskType, is_sample_file

_WITHOUT_CT_WINDOW = ("KiPA22", 1)  # the dataset and task that the official harness excepts


class _Entry(NamedTuple):
    file: SampleFile
    doc_id: int
    record: Record


def record_files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else sorted(path.rglob("[!.]*.jsonl*"))
    found = [each for each in found if each.name.endswith(SUFFIXES) and each.with_suffix("") not in found]
    found = [each for each in found if each == path or is_sample_file(each) or _has_targets(each)]
    return [each for each in found if each.parent.name != PARSED] or found


def _has_targets(path: Path) -> bool:
    """A folder of images may hold other JSON Lines, such as metadata.jsonl."""
    try:
        return any(record.target is not None and record.doc.image_file for record in next(read_records(path), []))
    except MedbenchError:
        return False


def read_official(path: Path, params: MedVisionParameters) -> Questionnaire:
    task, folder = TASKS[params.task], path if path.is_dir() else path.parent
    everything = _entries(record_files(path), task, path)
    entries = selected(everything, lambda entry: entry.file.task_name, params)
    if params.images is not None and not Path(params.images).expanduser().is_dir():
        raise MedbenchError(f"images is {params.images}, which is not a folder. Check the path.")
    root = folder if params.images is None else Path(params.images).expanduser()
    several = len({entry.file.dataset for entry in everything}) > 1
    locate = cache(partial(_located, root.absolute(), params.images is None, several))
    own_tables = labels.beside(dict.fromkeys([folder, *(entry.file.path.parent for entry in entries)]))
    given = [parse_json(read_text(each), each) for each in own_tables]
    tables, questions, faults, greys = LabelTables(own_tables), [], [], []
    groups = {name: group for each in given for name, group in each.get("anatomy_group", {}).items()}
    for entry in entries:
        try:
            image, stored, upright = locate(entry.record.doc.image_file or "", entry.file.dataset)
            layout = _layout(entry.record, image, stored, upright, params.orientation)
            greys.append(params.grey_limits or _window(entry, task, image, tables, groups, params.modality))
            questions.append(_question(entry, task, image, layout, greys[-1], tables))
        except Unusable as error:
            faults.append(error.fault._replace(message=str(fault_in(entry.file.path, entry.record, str(error)))))
    if not questions:
        raise MedbenchError(
            f"None of the {len(entries)} records in {path} can be asked. {faults[0].message} Set images to the folder "
            "that holds the datasets' NIfTI files."
        )
    shown = {(each.doc["image_file"], each.doc["slice_dim"], each.doc["slice_idx"]): each for each in questions}
    split = Split(
        Scans.of_cases([each.picture for each in shown.values()], [(*each.space, 1) for each in shown.values()]),
        None,
        np.array([each.id for each in shown.values()]),
        np.array([each.patient for each in shown.values()]),
    )
    volumes = dict.fromkeys(Path(name) for name, _, _ in shown)
    images = [files.remembered_checksum(volume, settings.cache_folder() / "checksums") for volume in volumes]
    content = [(each.id, each.doc, each.target, each.group, each.wording, each.extra) for each in questions]
    notes = ["Records name no patients, so intervals resample image volumes."]
    if not task.boxes and (silent := sum(not states_sizes(each.wording) for each in questions)):
        notes.append(f"{silent} prompts state no size in the official words, and are taken to mean the slice's own.")
    return Questionnaire(
        f"records-{path.resolve().name.partition('.')[0]}",
        params.task,
        (),
        {"test": split},
        files.fingerprint(content, images, greys, *filter(None, [params.orientation])),
        "user",
        reduced=len(questions) < len(everything),
        notes=tuple(notes),
        faults=tuple(faults),
        partial=bool(faults),
        questions=tuple(questions),
        label_tables=given[-1] if given else {},
    )


def _entries(paths: list[Path], task: TaskType, source: Path) -> list[_Entry]:
    """Return the records by task and doc_id. A rerun or a second shard in the same folder adds only what is new."""
    found: dict[tuple[str, int], _Entry] = {}
    folders: dict[str, Path] = {}
    others = set()
    for path in paths:
        if is_sample_file(path) and (kind := SampleFile.at(path).task) not in (None, task):
            others.add(kind.name)
            continue
        for entry in _file_entries(path, task):
            name = entry.file.task_name
            if folders.setdefault(name, path.parent) != path.parent:
                raise MedbenchError(f"Both {folders[name]} and {path.parent} hold {name}. Give one model's folder.")
            earlier = found.setdefault((name, entry.doc_id), entry).record
            if (earlier.target, earlier.doc.image_file) != (entry.record.target, entry.record.doc.image_file):
                raise fault_in(path, entry.record, f"another question of {name} has the doc_id {entry.doc_id}")
    if not found:
        remedy = f" Set task to {listing(sorted(others))}." if others else ""
        raise MedbenchError(f"{source} holds no {task.name} records.{remedy}")
    return [found[key] for key in sorted(found)]


def _file_entries(path: Path, task: TaskType) -> Iterator[_Entry]:
    records = [record for batch in read_records(path) for record in batch]
    targets = [str(record.target) for record in records]
    samples.targets_of(targets, task, lambda at, problem: fault_in(path, records[at], problem))
    named = SampleFile.at(path) if is_sample_file(path) else None
    for position, record in enumerate(records):
        try:
            file = named or SampleFile(path, "", _task_name(record.whole()["doc"], task))
            yield _Entry(file, position if record.doc_id is None else int(record.doc_id), record)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            raise fault_in(
                path, record, "it needs a whole doc_id, and doc's dataset_name, taskID and slice_dim"
            ) from None


def _task_name(doc: dict[str, Any], task: TaskType) -> str:
    dataset = "".join(letter if letter.isalnum() or letter == "." else "-" for letter in doc["dataset_name"])
    measurement = doc["biometric_profile"]["metric_type"] if task.landmarks else ""
    return task.task_name(dataset, int(doc["taskID"]), int(doc["slice_dim"]), measurement)


def _located(
    root: Path, roam: bool, several: bool, image_file: str, dataset: str
) -> tuple[Path, slices.Layout, slices.Layout]:
    """Return a record's image, with its layouts as stored and as turned to RAS.

    It is the longest ending of the record's path that exists below `root`. With `roam`, the whole path is tried too.
    """
    parts = [part for part in image_file.replace("\\", "/").split("/") if part]
    endings = [root.joinpath(*parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]]
    # Two datasets may each have a case_0001.
    candidates = [each for each in endings if not several or dataset in each.parts]
    if roam:
        candidates += [above / image_file for above in (*root.parents, Path.cwd())]
    if (image := next((each for each in candidates if each.is_file()), None)) is None:
        raise Unusable("missing image", f"{image_file} is not below {root}")
    try:
        return image, slices.layout_of(image, as_stored=True), slices.layout_of(image)
    except MedbenchError as error:
        raise Unusable("unreadable image", str(error).rstrip(".")) from error


def _window(
    entry: _Entry, task: TaskType, image: Path, tables: LabelTables, groups: dict[str, str], modality: str | None
) -> windows.Window:
    """As in the official harness, the task's plan says whether a slice is CT, and the label's name gives its window."""
    doc, dataset = entry.record.doc, entry.file.dataset
    if task.landmarks or (dataset, labels.whole_number(doc.taskID)) == _WITHOUT_CT_WINDOW:
        return None
    try:
        planned, name, _ = tables.subject(task, dataset, doc.taskID, doc.label, 0)
    except UnknownLabel:
        planned, name = windows.UNSTATED, ""
    modality = modality if planned == windows.UNSTATED else planned
    if modality and name and windows.is_ct(modality):
        return windows.ct_window(name, groups)
    # The voxels never choose a window. They only show that there is something to ask.
    if windows.is_ct(modality) if modality else slices.in_hounsfield_units(image):
        raise MedbenchError(
            f"{image} may be CT, and no label table gives the modality and the name of label {doc.label} of {dataset}, "
            f"task {doc.taskID}, which choose its window. Put a {labels.FILE_NAME} beside the records, or choose with "
            f"{parameter('window', '[-160,240]')} or, if it is no CT, {parameter('modality', 'MRI')}."
        )
    return None


def _layout(
    record: Record, image: Path, stored: slices.Layout, upright: slices.Layout, orientation: str | None
) -> slices.Layout:
    """Return the layout that the record's indices and truth refer to.

    The official harness indexes its files as they are stored, and MedVision stores them in RAS. Any other file is
    either a provider's original, which MedVision turned before it wrote the record, or a user's own.
    """
    if orientation is not None:
        return stored if orientation == "stored" else upright
    same_folder = PureWindowsPath(record.doc.image_file or "").parent.name in ("", image.parent.name)
    if np.array_equal(stored.turn, upright.turn) or not same_folder or not _fits(record, stored.shape):
        return upright
    if not _fits(record, upright.shape):
        return stored
    cause = (
        f"{image} is not in RAS, unlike MedVision's own files, and its record fits it both as stored and turned. Read "
        "the wrong way, a picture is mirrored against its truth. A provider's original must be turned to RAS, and a "
        "file from which the records were made must stay as stored."
    )
    raise ask(cause, parameter, "orientation", ("ras", "stored"))


def _fits(record: Record, shape: tuple[int, ...]) -> bool:
    """Return whether a volume has the sizes that the record states."""
    doc, slice_dim = record.whole()["doc"], labels.whole_number(record.doc.slice_dim)
    plane = [side for axis, side in enumerate(shape) if axis != slice_dim]
    sizes = ((doc.get("image_size_3d"), list(shape)), (doc.get("image_size_2d"), plane))
    return all(list(map(labels.whole_number, said)) == own for said, own in sizes if isinstance(said, list))


def _question(
    entry: _Entry,
    task: TaskType,
    image: Path,
    layout: slices.Layout,
    window: windows.Window,
    tables: LabelTables,
) -> Question:
    (file, doc_id, record), whole = entry, entry.record.whole()
    doc, prompt = record.doc, whole.get("input")
    if not isinstance(prompt, str) or not prompt.strip():
        raise fault_in(file.path, record, "it has no prompt in `input`")
    doc.slice_dim, doc.slice_idx = labels.whole_number(doc.slice_dim), labels.whole_number(doc.slice_idx)
    if doc.slice_dim not in range(len(PLANES)):
        raise fault_in(file.path, record, "slice_dim must be 0, 1 or 2")
    space = diagonals.in_plane_of(layout.shape, doc.slice_dim)
    stated = list(map(labels.whole_number, doc.image_size_2d)) if isinstance(doc.image_size_2d, list) else space
    if stated != space or not 0 <= doc.slice_idx < layout.shape[doc.slice_dim]:
        raise Unusable(
            "other image", f"{image} is {layout.shape}, and has no slice {doc.slice_idx} of {doc.image_size_2d}"
        )
    try:
        taller, wider = diagonals.pixel_scale(diagonals.meta_of(record, file, task))
    except (TypeError, ValueError, KeyError):
        raise fault_in(file.path, record, "pixel_size_scale needs the numbers s_h and s_w") from None
    height_mm, width_mm = diagonals.in_plane_of(layout.spacing_mm, doc.slice_dim)
    # The scale was drawn from the image's old path, so it is stored before that changes.
    scale = record.pixel_size_scale or {"s_h": taller, "s_w": wider, "mode": task.scale_mode}
    return Question(
        file.task_name,
        doc_id,
        whole["doc"] | {"image_file": str(image), "image_size_2d": space},
        str(record.target),
        _group(entry, task, tables),
        volume_of(doc.image_file, file.dataset),
        partial(slices.render_slice, image, layout, doc.slice_dim, doc.slice_idx, window),
        (height_mm * taller, width_mm * wider),
        prompt,
        verbatim=True,
        extra={"pixel_size_scale": scale} if record.pixel_size_scale or file.scaled else {},
    )


def _group(entry: _Entry, task: TaskType, tables: LabelTables) -> str:
    doc, dataset = entry.record.doc, entry.file.dataset
    if task.landmarks and doc.measurement is None:
        raise fault_in(entry.file.path, entry.record, "an AD record needs doc.biometric_profile.metric_key")
    try:
        return tables.subject(task, dataset, doc.taskID, getattr(doc, task.label), doc.slice_dim).group
    except UnknownLabel:
        return f"{dataset}, task {doc.taskID}, label {doc.label} ({PLANES[doc.slice_dim][0]})"

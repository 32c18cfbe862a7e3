"""The parse step: each raw file becomes one in parsed/, with every sample's numbers and scores."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from medbench import files
from medbench.errors import MedbenchError, listing
from medbench.medvision.scorer import outputs, parse_cache, samples
from medbench.medvision.scorer.columns import Columns
from medbench.medvision.scorer.parse_cache import Note
from medbench.medvision.scorer.parsed_fields import file_figures, new_fields, results_file
from medbench.medvision.scorer.records import Record, decode_lines, fault_in, read_lines, read_records
from medbench.medvision.scorer.remarks import faults_line, warn
from medbench.medvision.scorer.request import PARSED, Request
from medbench.medvision.scorer.rewriting import opened_at_once, rewritten
from medbench.medvision.scorer.tasks import (
    SUFFIXES,
    BadInput,
    SampleFile,
    contents,
    is_sample_file,
    sample_files,
)

# What the scorer's commands write in parsed/.
_WRITTEN = re.compile(
    r"(.*_)?samples_.+\.(jsonl|[0-9a-f]{8}\.old)|[\d_]*_results\.json|\.[0-9a-f]{16}\.note|"
    r"summary_(metrics|values)_\w+_Task[^.]*\.(json|rules\.txt)"
)


class _Parsed(NamedTuple):
    note: Note
    kept: bool = False


def parse_models(request: Request) -> None:
    """A file that cannot be read stops no other. The error at the end names them all."""
    sources = [file for folder in request.model_folders() for file in _raw_files(folder, request)]
    if not sources:
        raise BadInput(
            f"{request.task_dir or request.model_dir} holds no STAMP_samples_TASK.jsonl. --model_dir takes the folder "
            "that holds such files, and --task_dir the one above it."
        )
    errors = []
    outcomes = zip(sources, request.each(partial(_attempt, request), sources), strict=True)
    for folder, members in groupby(outcomes, lambda outcome: outcome[0].path.parent):
        attempts = dict(members)
        done = {file: parsed for file, parsed in attempts.items() if isinstance(parsed, _Parsed)}
        errors += [str(error) for error in attempts.values() if isinstance(error, MedbenchError)]
        _conclude(folder, done, request)
        if request.rm_old and len(done) == len(attempts):
            _remove_others(folder / PARSED, done)
    if errors:
        raise BadInput("\n".join(errors))


def _raw_files(folder: Path, request: Request) -> list[SampleFile]:
    if strangers := [
        path.name for path in contents(folder) if path.name.endswith(SUFFIXES) and not is_sample_file(path)
    ]:
        warn(f"{folder}: not named STAMP_samples_TASK.jsonl, and so not read: {listing(strangers)}.")
    found = sample_files(folder, everything=True)
    target = (folder / PARSED).resolve()
    for file in found:
        file.require(request.task)
        if file.path.resolve().is_relative_to(target):
            raise BadInput(f"{file.path} lies in {folder / PARSED} through a link, and would be overwritten.")
    if reruns := [name for name, count in Counter(file.task_name for file in found).items() if count > 1]:
        warn(f"{folder}: under more than one stamp, so that samples may be repeated: {listing(reruns)}.")
    return found


def _output(file: SampleFile) -> Path:
    return file.path.parent / PARSED / file.path.name.removesuffix(".gz")


def _attempt(request: Request, file: SampleFile) -> _Parsed | MedbenchError:
    output, stamp = _output(file), parse_cache.version_of(file.path)
    try:
        origin = [*parse_cache.content_of(file.path), request.limit]
    except MedbenchError as error:
        return error
    if request.skip_existing and not request.rm_old and output.is_file():
        earlier = parse_cache.about(output)
        # A judge may have added to the output, which is no reason to undo that.
        wanted = (request.task.name, request.rules, origin)
        if (
            earlier
            and (earlier.task, earlier.rules, earlier.origin) == wanted
            and earlier.output[0] <= output.stat().st_size
            and _starts_under(output, request.rules)
        ):
            return _Parsed(replace(earlier, columns=b""), kept=True)
        warn(
            f"{output} is not known to come from this input, limit and rules, so it is made again.{_set_aside(output)}"
        )
    try:
        columns, warnings = _parse_file(file, request)
        tally = samples.tally_of(columns.remarks, columns.scores)
        figures = file_figures(columns.scores, request, tally)
        made = Note(request.task.name, request.rules, origin, len(columns), figures, dict(tally), warnings)
        parse_cache.save(replace(made, raw=stamp), columns, output)
    except MedbenchError as error:
        return BadInput(f"{error} {output} is still an earlier run's.") if output.exists() else error
    return _Parsed(made)


def _starts_under(output: Path, rules: str) -> bool:
    """The official scorer may have written over our file, and left our note."""
    try:
        return all(record.rules == rules for record in next(read_records(output), []))
    except MedbenchError:
        return False


def _set_aside(output: Path) -> str:
    """Keep a copy of a parsed file that someone else wrote or added to, and return a sentence that says so."""
    earlier = parse_cache.about(output)
    if earlier and earlier.output == parse_cache.version_of(output):
        return ""
    copy = output.with_suffix(f".{files.checksum(output)[:8]}.old")
    with files.atomic(copy) as unfinished:
        shutil.copyfile(output, unfinished)
    return f" It is kept as {copy.name}."


def _parse_file(file: SampleFile, request: Request) -> tuple[Columns, list[str]]:
    """Records are written as they are read, and put in order afterwards if they turn out to need it."""
    task, rules, parts, ids, sizes = request.task, request.rules, [], list[int | None](), list[int]()
    with files.atomic(_output(file)) as unfinished:
        with unfinished.open("wb") as output:
            for records, shells in _batches(file, request):
                part = Columns.of(records, samples.read_answers(records, task, rules), file, task, rules)
                lines = rewritten(records, new_fields(records, part, request), shells)
                output.write(b"\n".join([*lines, b""]))
                ids += [each if type(each := record.doc_id) is int else _doc_id(record, file) for record in records]
                sizes += map(len, lines)
                part.metas = []
                parts.append(part)
        columns, keys = Columns.joined(parts, task), [each or 0 for each in ids]
        order = sorted(range(len(ids)), key=keys.__getitem__)[: request.limit]
        if order != list(range(len(ids))):
            _rearrange(unfinished, sizes, order)
            columns = columns.at(order)
    warnings = [] if ids else [f"{file.path} holds no samples."]
    if repeated := [each for each, count in Counter(ids).items() if count > 1 and each is not None]:
        warnings.append(f"{file.path}: {len(repeated)} doc_ids are repeated: {listing(repeated)}.")
    return columns, warnings


def _batches(file: SampleFile, request: Request) -> Iterator[tuple[list[Record], list[Any] | None]]:
    new_keys = list(new_fields([], Columns.joined([], request.task), request))
    for first, lines in read_lines(file.path):
        if request.task.boxes and (opened := opened_at_once(lines, first, new_keys)):
            yield opened
        elif records := decode_lines(lines, file.path, first):
            yield records, None


def _doc_id(record: Record, file: SampleFile) -> int | None:
    try:
        return None if record.doc_id is None else int(record.doc_id)
    except (TypeError, ValueError, OverflowError):
        raise fault_in(file.path, record, f"doc_id is {record.doc_id!r:.40}, and not a whole number") from None


def _rearrange(path: Path, sizes: list[int], order: list[int]) -> None:
    starts = list(accumulate((size + 1 for size in sizes), initial=0))
    with files.atomic(path) as arranged, path.open("rb", 0) as source, arranged.open("wb", 1 << 20) as output:
        for at in order:
            source.seek(starts[at])
            output.write(source.read(sizes[at] + 1))


def _conclude(folder: Path, done: dict[SampleFile, _Parsed], request: Request) -> None:
    """Write the results files, and say what happened."""
    for name in dict.fromkeys(file.results_name for file in done):
        members = {file.task_name: parsed for file, parsed in done.items() if file.results_name == name}
        figures = {task_name: parsed.note.figures for task_name, parsed in members.items()}
        if not all(parsed.kept for parsed in members.values()) or not (folder / PARSED / name).exists():
            outputs.save(folder / PARSED / name, results_file(folder / name, figures, request.rules))
    tally = sum((Counter(parsed.note.tally) for parsed in done.values()), Counter[str]())
    for message in (message for parsed in done.values() for message in parsed.note.warnings):
        warn(message)
    if line := faults_line(tally, request.rules):
        warn(f"{folder}: {line}")
    kept = sum(parsed.kept for parsed in done.values())
    count = sum(parsed.note.samples for parsed in done.values())
    already = f", {kept} of them up to date already" if kept else ""
    print(f"{folder / PARSED}: {count} samples in {len(done)} files{already}, under the {request.rules} rules")


def _remove_others(folder: Path, done: dict[SampleFile, _Parsed]) -> None:
    """Remove what earlier runs wrote. This comes last, so that a run that fails takes nothing away."""
    current = {
        name
        for file in done
        for name in (_output(file).name, parse_cache.path_beside(_output(file)).name, file.results_name)
    }
    others = [path for path in sorted(folder.iterdir()) if path.name not in current]
    for path in others:
        if _WRITTEN.fullmatch(path.name) and path.is_file():
            path.unlink()
    if kept := [path.name for path in others if path.exists()]:
        warn(f"{folder}: not written by the scorer, and so kept: {listing(kept)}.")

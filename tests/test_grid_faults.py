"""Kills and a full disk: nothing may look finished that is not, and the scores must end as they would have."""

import json
import os
import random
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import MEDBENCH

from medbench import files
from medbench.core import store

pytestmark = pytest.mark.slow
KILLS = 20
# The first cell trains for long enough to save a checkpoint.
GRID = "axes: {dataset: phantom, threads: 1, epochs: 24}\ninclude: {epochs: 1, size: 12, limit: 32, timing: true}"


def start(folder):
    """The grid, with its store, cache and report all under `folder`."""
    folder = folder.absolute()
    Path("tmp").mkdir(exist_ok=True)
    places = {"MEDBENCH_RUNS": folder / "runs", "MEDBENCH_CACHE": folder / "cache", "TMPDIR": Path("tmp").absolute()}
    with Path("grid.log").open("w") as log:
        command = [*MEDBENCH, "grid", "grid.yaml", "--cores", "1", "--output", folder / "report"]
        return psutil.Popen(command, env=os.environ | places, stdout=log, stderr=log)


def finish(folder):
    assert start(folder).wait(1800) == 0, Path("grid.log").read_text()
    assert not list(folder.rglob("*.part")) and not list(folder.rglob("resume.*"))
    return folder


def check(folder, undisturbed):
    """All that claims to be finished is intact, and is what the undisturbed grid made."""
    for manifest in folder.glob("runs/*/*/*/*/manifest.json"):
        run = manifest.parent
        for stage, entry in json.loads(manifest.read_text())["stages"].items():
            assert store.finished(run, stage), f"{run} claims {stage}"
            for name in entry["files"].keys() & {"weights.safetensors", "scores.csv"}:
                assert (run / name).read_bytes() == (undisturbed / run.relative_to(folder) / name).read_bytes()
    report = folder / "report"
    for path in [*report.glob("*.json"), *report.glob("*/*.json"), *report.glob("**/*.ipynb")]:
        assert json.loads(path.read_text())
    cells = files.read_json(report / "plan.json").get("cells", {})
    done = [name for name in cells if files.read_json(report / f"cells/{name}.json").get("status") == "done"]
    for name in done:
        assert all(store.finished(folder / "runs" / cells[name]["run"], stage) for stage in store.STAGES)
        assert (report / f"notebooks/{name}.ipynb").exists()
    if (report / "scores.csv").exists():
        rows, expected = ((each / "report/scores.csv").read_text().splitlines() for each in (folder, undisturbed))
        assert rows == expected if len(done) == len(cells) else set(rows) < set(expected)
    else:
        assert not (report / ".finished").exists()


@pytest.fixture(scope="module")
def reference_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("undisturbed")


@pytest.fixture
def undisturbed(reference_folder):
    Path("grid.yaml").write_text(GRID)
    return finish(reference_folder)


def progress(folder):
    """The files that show how far the grid has come. os.walk bears with folders that vanish under it."""
    paths = (Path(inner, name) for inner, _, names in os.walk(folder) for name in names)
    return {path for path in paths if not any(part.startswith(".") for part in path.parts)}


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_twenty_kills_leave_nothing_false_and_change_no_score(undisturbed):
    rng, folder, kills = random.Random(0), Path("killed0"), 0
    while kills < KILLS:
        # Moments drawn by the clock would nearly all fall in imports. So most follow the writing of some new files.
        before, news = progress(folder), 0 if kills % 5 == 0 else rng.choice([1, 1, 2, 3])
        grid = start(folder)
        while grid.poll() is None and len(progress(folder) - before) < news:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.1 if news else 12))
        if grid.poll() is not None:
            assert grid.returncode == 0, Path("grid.log").read_text()
            check(folder, undisturbed)
            folder = Path(f"killed{kills}")
            continue
        family = [grid, *grid.children(recursive=True)]
        # Every other time only the first process is killed, or only it and Snakemake, and the rest must follow.
        for process in family[: rng.choice([1, 2]) if kills % 2 else None]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        grid.wait()
        deadline = time.monotonic() + 60
        while any(map(alive, family)):
            assert time.monotonic() < deadline, [process.cmdline() for process in filter(alive, family)]
            time.sleep(0.05)
        kills += 1
        print(
            f"kill {kills}, of {len(family)} processes, after", sorted(path.name for path in progress(folder) - before)
        )
        check(folder, undisturbed)
    check(finish(folder), undisturbed)


@pytest.fixture
def small_disk():
    """A file system of our own, and a function that leaves it so many kilobytes free."""
    disk = Path("disk").absolute()
    disk.mkdir()
    with suppress(FileNotFoundError, subprocess.CalledProcessError):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "medbench-test", disk], check=True)
    if not disk.is_mount():
        pytest.skip("needs the right to mount a tmpfs")

    def leave_free(kilobytes):
        (disk / "ballast").unlink(missing_ok=True)
        (disk / "ballast").write_bytes(bytes(max(0, psutil.disk_usage(str(disk)).free - 1024 * kilobytes)))

    yield disk, leave_free
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_leaves_nothing_false_and_changes_no_score(small_disk, undisturbed):
    disk, leave_free = small_disk
    statuses = []
    # From no room for the plan, through none for Snakemake's log or the weights, to none for the notebooks.
    for kilobytes in (0, 8, 60, 700, 700):
        leave_free(kilobytes)
        statuses.append(start(disk).wait(1800))
        print(kilobytes, statuses[-1], Path("grid.log").read_text()[-600:])
        check(disk, undisturbed)
        printed = "".join(log.read_text() for log in (Path("grid.log"), disk / "report/grid.log") if log.exists())
        assert statuses[-1] == 0 or "No space left on device" in printed
    assert all(statuses[:4])
    leave_free(1 << 20)
    check(finish(disk), undisturbed)

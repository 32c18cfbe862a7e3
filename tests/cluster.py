"""`make test-cluster`: a grid through a real SLURM, with one job cancelled in mid-training.

It must resume from its checkpoint, and end with the scores of the same grid run undisturbed on this machine.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from slurm import ask, slurm, until

ROOT = Path(__file__).parent.parent
GRID = """
axes: {dataset: phantom, threads: 1}
exclude: {threads: 1}
include:
  - {epochs: 60, mem_mb: 3000, runtime: 30, gpu: 1}  # long enough to be cancelled, with resources of its own
  - {epochs: 1, size: 12, limit: 32, threads: null, timing: true}  # with the profile's
"""
PATIENCE_SECONDS = 1200


@contextmanager
def reproducing(folder, name, *settings):
    command = ["make", "-C", ROOT, "reproduce", f"GRID={folder}/grid.yaml", f"OUTPUT={folder}/{name}", *settings]
    environment = os.environ | {"MEDBENCH_RUNS": f"{folder}/{name}-runs", "MEDBENCH_CACHE": f"{folder}/cache"}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            yield process
            assert process.wait(PATIENCE_SECONDS) == 0, "the grid failed"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def jobs():
    lines = ask("scontrol", "--oneliner", "show", "job").splitlines()
    return [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines if "JobId" in line]


def check(folder):
    (folder / "grid.yaml").write_text(GRID)
    with reproducing(folder, "cluster", "PROFILE=params/profiles/slurm") as grid:

        def checkpoint():
            assert grid.poll() is None, "the grid ended before any checkpoint was seen"
            return next(folder.glob("cluster-runs/*/*/*/*/resume.safetensors"), None)

        run = until(checkpoint, "a checkpoint", PATIENCE_SECONDS).parent
        (job,) = (job for job in jobs() if job.get("TimeLimit") == "00:30:00")
        subprocess.run(["scancel", job["JobId"]], check=True)

    cells = json.loads((folder / "cluster/plan.json").read_text())["cells"]
    long, short = cells
    seen = sorted(
        (
            job["Comment"],
            job["JobState"],
            job["CPUs/Task"],
            job["MinMemoryNode"],
            job["TimeLimit"],
            job.get("TresPerJob") == "gres:gpu:1",
        )
        for job in jobs()
    )
    print(*seen, sep="\n")
    assert seen == sorted(
        [
            (f"rule_cell_wildcards_{long}", "CANCELLED", "1", "3000M", "00:30:00", True),
            (f"rule_cell_wildcards_{long}", "COMPLETED", "1", "3000M", "00:30:00", True),
            (f"rule_cell_wildcards_{short}", "COMPLETED", "4", "8000M", "04:00:00", False),
            (f"rule_timing_wildcards_{short}", "COMPLETED", "4", "8000M", "04:00:00", False),
        ]
    )
    assert cells[short]["injected"]["threads"] == 4
    assert (folder / "cluster-runs" / cells[short]["run"] / "efficiency.json").exists()
    step = json.loads((run / "manifest.json").read_text())["stages"]["inference"]["resumed_from_step"]
    assert step > 0, "the cancelled job started again from nothing"

    (folder / "grid.yaml").write_text(GRID.rsplit("  - ", 1)[0])
    with reproducing(folder, "undisturbed", "PROFILE="):
        pass
    undisturbed = folder / "undisturbed-runs" / cells[long]["run"]
    for name in ("scores.csv", "weights.safetensors"):
        assert (run / name).read_bytes() == (undisturbed / name).read_bytes(), f"{name} differs"
    return (
        f"Passed. The cancelled job resumed from step {step}, and ended with an undisturbed run's weights and scores."
    )


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    os.environ |= {"MEDBENCH_OFFLINE": "1", "MEDBENCH_DATA": "", "OMP_WAIT_POLICY": "passive"}
    folder = Path(tempfile.mkdtemp(prefix="medbench-slurm-"))
    try:
        with slurm(folder):
            print(check(folder))
    except BaseException:
        for log in folder.rglob("*.log"):
            print(f"== {log.relative_to(folder)}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
        raise
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()

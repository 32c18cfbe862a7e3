"""Run every measurement, or those named, with each part in a process of its own."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from medbench.provenance import hardware
from perf import (
    compute,
    coverage,
    device,
    features,
    frameworks,
    inference,
    loop,
    medvision,
    memory,
    planning,
    reporting,
    scoring,
    streaming,
    volumes,
)

MEASUREMENTS = {
    "compute": compute,
    "loop": loop,
    "device": device,
    "inference": inference,
    "frameworks": frameworks,
    "volumes": volumes,
    "memory": memory,
    "scoring": scoring,
    "coverage": coverage,
    "medvision": medvision,
    "streaming": streaming,
    "features": features,
    "planning": planning,
    "reporting": reporting,
}


def main(names: list[str]) -> int:
    if not set(names) <= set(MEASUREMENTS):
        sys.exit(f"Choose from: {', '.join(MEASUREMENTS)}.")
    print("{system}, {cpu}, {cores} cores".format(**hardware()))
    met = True
    for name in names or MEASUREMENTS:
        rows = []
        with tempfile.TemporaryDirectory(prefix="medbench-bench-") as scratch:
            os.environ["MEDBENCH_RUNS"] = scratch
            for part in MEASUREMENTS[name].PARTS:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    rows += process.submit(MEASUREMENTS[name].measure, part).result()
        table = pd.DataFrame(rows)
        print(f"\n{MEASUREMENTS[name].TARGET}\n{table.round(2).to_string(index=False)}", flush=True)
        met = met and table["met"].dropna().all()
    return int(not met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

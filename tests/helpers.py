import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from medbench.cli import main

ROOT = Path(__file__).parent.parent
MEDBENCH = [sys.executable, "-m", "medbench"]
QUICK = {"dataset": "phantom", "limit": 32, "epochs": 2, "size": 12, "batch_size": 16}


def flags(**params):
    return [word for name, value in params.items() for word in ("-p", name, str(value))]


def arrays(shape=(12, 12), classes=2, counts=(24, 8, 8), seed=0):
    """In MedMNIST's layout. Higher classes are brighter."""
    rng = np.random.default_rng(seed)
    content = {}
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        labels = np.arange(count)[:, None] % classes
        noise = rng.integers(0, 150, (count, *shape))
        content[f"{split}_images"] = (noise + 20 * labels.reshape(-1, *[1] * len(shape))).astype(np.uint8)
        content[f"{split}_labels"] = labels.astype(np.uint8)
    return content


def save_npz(name="mine.npz", **content):
    np.savez(name, **(content or arrays()))
    return Path(name).absolute()


def refused(capsys, *arguments):
    """Run the command, check that it ends as a user's mistake should, and return its one message."""
    assert main([str(argument) for argument in arguments]) == 2
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "Traceback" not in captured.err
    assert captured.err.count("medbench: ") == 1
    assert not list(Path().rglob("*.part"))
    return captured.err[captured.err.index("medbench: ") :]


def run_json(*arguments):
    done = subprocess.run([*MEDBENCH, *arguments, "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.02)


def overall(table):
    return table[table["group"] == "all"].set_index("metric")["value"].to_dict()


def resampled(scorer, seed):
    """The cases of one resample, and the scorer's values for it, from among a block of two."""
    drawn = np.sort(np.random.default_rng(seed).integers(scorer.cases, size=scorer.cases))
    weights = np.stack([np.ones(scorer.cases), np.bincount(drawn, minlength=scorer.cases)]).astype(np.int32)
    return drawn, {key: values[1] for key, values in scorer.evaluate(weights).items()}


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)

"""A user's pictures, masks and tables. A case's pixels depend only on its number."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image


def picture(number, ill=False, side=16):
    pixels = np.random.RandomState(number).randint(40, 160, (side, side))
    return (pixels + 70 * ill * square(side)).astype(np.uint8)


def square(side=16):
    mask = np.zeros((side, side), np.uint8)
    mask[side // 4 : -side // 4, side // 4 : -side // 4] = 1
    return mask


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def clinic(folder="clinic", count=60, first=0, names=("benign", "malignant")):
    """Two images a patient, each with a mask. Every third patient is ill. The table is saved as cases.csv."""
    rows = []
    for number in range(first, first + count):
        ill = number // 2 % 3 == 0
        save(f"{folder}/images/{number:03}.png", picture(number, ill))
        save(f"{folder}/masks/{number:03}.png", square())
        rows.append((f"images/{number:03}.png", names[ill], f"masks/{number:03}.png", f"P{number // 2:03}"))
    return saved(pd.DataFrame(rows, columns=["image", "label", "mask", "patient"]), folder)


def saved(table, folder="clinic"):
    table.to_csv(f"{folder}/cases.csv", index=False)
    return table


def numbers(ids):
    return {int(re.findall(r"\d+", str(case))[-1]) for case in ids}


def suggested(error):
    """The parameters that a refusal offers, one mapping for each choice."""
    offers = re.findall(r"-p (\w+) ('[^']*'|\S+?)(?=[.,]?(?: |$))", str(error))
    return [{name: shlex.split(value)[0]} for name, value in offers]

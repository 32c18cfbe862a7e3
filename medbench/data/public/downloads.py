"""Where the open sets are published, and their checksums. docs/data.md says where each was confirmed.

A table with two digests is the publisher's, or else the cut one from which the reference results were made.
"""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from medbench.data.downloads import SUMS, Download, Packed
from medbench.io.archive import DAMAGE

# Ningbo's records continue Chapman-Shaoxing's numbers.
CHAPMAN_RECORDS = r"JS(0\d{4}|10[0-5]\d\d|106[0-3]\d|1064[0-6])"
_HC18 = "https://zenodo.org/records/1327317/files"
_PHYSIONET = "https://physionet.org/files"
_OPEN_I = "https://openi.nlm.nih.gov/imgs/collections"
_GITHUB_FILES = "https://raw.githubusercontent.com"
_V7_MASKS = "semantic_masks_v7labs_lungs.zip"
_COVID_TABLE_LEAST_BYTES, _COVID_REDUCED_SIDE, _MASK_SHADES = 598_644, 512, 3


def _is_covid_original(path: str, file: Path) -> bool:
    """No digests are published. The address pins a commit, and this tells a whole file from a cut or reduced one."""
    if path == "metadata.csv":
        return file.stat().st_size >= _COVID_TABLE_LEAST_BYTES and file.read_bytes().startswith(b"patientid,")
    try:
        with Image.open(file) as image:
            is_film = image.convert("L").getcolors(_MASK_SHADES) is None
            return path.startswith("images/") and is_film and max(image.size) > _COVID_REDUCED_SIDE
    except DAMAGE:
        return False


_WHOLE_HC18 = Download(
    "hc18",
    "hc18",
    133,
    _HC18,
    digests={"training_set_pixel_size_and_HC.csv": "md5:c0761518fece2bd2d2ad4218f2cd9777"},
    archive=Packed(
        "training_set.zip",
        f"{_HC18}/training_set.zip",
        "fd20d7909df892cfbdc0850de18072dbdad4dc3bc0a57202d4cc818d4715de36",
        "training_set/*",
    ),
)
_DOWNLOADS = (
    _WHOLE_HC18,
    replace(
        _WHOLE_HC18,
        name="hc18-208",
        digests={table: f"{digest} b9add6e6b3073e85" for table, digest in _WHOLE_HC18.digests.items()},
    ),
    Download(
        "bccd",
        "bccd",
        8,
        digests={
            "BCCD/ImageSets/Main/train.txt": "89bda91b6f96f967",
            "BCCD/ImageSets/Main/val.txt": "34b01f4b5e492e9f",
            "BCCD/ImageSets/Main/trainval.txt": "6aea0ac13cdb69c2",
            "BCCD/ImageSets/Main/test.txt": "9cadeca2bb1d186b",
        },
        archive=Packed(
            "BCCD_Dataset.zip",
            "https://github.com/Shenggan/BCCD_Dataset/archive/d272fb14cdff6e473fafeeeba32aba5f560e9e43.zip",
            "e2ed144a0a2c6dbe351f3ddb09fb8ff2c9ad4f947bdf42b6a52dd4f38a996ba9",
            "BCCD/*",
        ),
    ),
    Download(
        "msd_hippocampus",
        "msd_hippocampus",
        29,
        archive=Packed(
            "Task04_Hippocampus.tar",
            "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar",
            "md5:9d24dba78a72977dbd1d2e110310f31b",
            "Task04_Hippocampus/*",
        ),
    ),
    Download(
        "ptbxl",
        "ptbxl/1.0.3",
        552,
        f"{_PHYSIONET}/ptb-xl/1.0.3",
        digests={SUMS: "b7224b92b341511ec3ceb13dc6652079b2c36a06504bcb49506f157f51dc695d"},
        summed=r"ptbxl_database\.csv|scp_statements\.csv|records100/\d+/\d+_lr\.(hea|dat)",
    ),
    # Later releases have dropped some of these records as duplicates.
    Download(
        "ptbxl-500",
        "ptbxl/1.0.1",
        20,
        f"{_PHYSIONET}/ptb-xl/1.0.1",
        digests={
            "ptbxl_database.csv": "cd9bf4e6445c5e022605857c4d6f90c90ff0e62df847da52efaebe94de786156 d05676f690138bab",
            "scp_statements.csv": "ad05b0b1fcae83bb1230755ad9cfc7c96f303feddc08a4a9ad5bdc9ca63bac8f",
        },
    ),
    Download(
        "chapman_shaoxing",
        "chapman_shaoxing",
        1_250,
        f"{_PHYSIONET}/ecg-arrhythmia/1.0.0",
        digests={SUMS: "dfad0c26a276ce7e450e5002051f4c749304552d9add4d592928bbdcb6e4f31c"},
        summed=rf"WFDBRecords/\d+/\d+/{CHAPMAN_RECORDS}\.(hea|mat)",
    ),
    Download("chapman_shaoxing-200", "chapman_shaoxing", 25, f"{_PHYSIONET}/ecg-arrhythmia/1.0.0"),
    # Hannover Medical School's films. Its list has each mask's own digest, and those of the copies at 512 pixels.
    Download(
        "covid_cxr-82",
        "covid_cxr",
        60,
        f"{_GITHUB_FILES}/ieee8023/covid-chestxray-dataset/6a4242344473ccb5ed0d2148d8c7bfb1691e4ed8",
        digests={"metadata.csv": "ed2aa260c16375e4"},
        archive=Packed(
            _V7_MASKS,
            f"{_GITHUB_FILES}/mlmed/torchxrayvision/913e4e0bdd289c2a9a0ce3678943f4089b4b284f/torchxrayvision/data/{_V7_MASKS}",
            "4ec292d919c2524032855fb071d3c0842b1ab5344357aaadc036b42d3ea0ded8",
            "lung_masks/*",
        ),
        is_original=_is_covid_original,
    ),
    Download(
        "iu_xray",
        "iu_xray",
        1_362,
        _OPEN_I,
        digests={"NLMCXR_reports.tgz": "8fb6de7eec73d8c3665067ad4bb003ccd57f971ae316d2642e1627ac7268667a"},
        archive=Packed(
            "NLMCXR_png.tgz",
            f"{_OPEN_I}/NLMCXR_png.tgz",
            "baf3abfe19ba5d58efe69002aed1e71aa2e6d5efb3238db9adcac210ad44bdf2",
            "*.png",
        ),
    ),
)
DOWNLOADS = {each.name: each for each in _DOWNLOADS}
SUBSET_OF = {name.partition("-")[0]: name for name in DOWNLOADS if "-" in name}


def set_name(dataset: str) -> str:
    """Return the name in lower case, and for a subset that of its set."""
    return next((whole for whole, subset in SUBSET_OF.items() if subset == dataset.lower()), dataset.lower())

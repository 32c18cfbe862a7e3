"""The seven modalities, and their classes."""

from dataclasses import dataclass

from medbench.data.public.chest import FINDINGS


@dataclass(frozen=True)
class Modality:
    """With `multilabel`, an example may have any number of the classes."""

    name: str
    classes: tuple[str, ...]
    multilabel: bool
    channels: int


_ECG = ("normal", "conduction disturbance", "infarction", "ST-T change", "other", "fibrillation/flutter", "hypertrophy")
MODALITIES = {
    modality.name: modality
    for modality in (
        Modality("ecg", _ECG, True, 12),
        Modality("eeg", ("W", "N1", "N2", "N3", "REM"), False, 2),
        Modality("cxr", FINDINGS, True, 1),
        Modality("mammography", tuple(f"BI-RADS {grade}" for grade in range(1, 6)), False, 1),
        Modality("dermatology", ("MEL", "NV", "BCC", "AKIEC", "other"), False, 3),
        Modality("fundus", tuple(f"grade {grade}" for grade in range(5)), False, 3),
        Modality("ct", ("small nodule", "large nodule"), True, 1),
    )
}

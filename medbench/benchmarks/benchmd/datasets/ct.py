"""Chest CT with lung nodules: LIDC-IDRI and LNDb."""

from medbench.benchmarks.benchmd.datasets import lidc, lndb
from medbench.data.sources import DatasetSource

SOURCES = (
    DatasetSource(
        "lidc_idri",
        ("ct",),
        lidc.list_scans,
        holds=lidc.holds,
        aliases=("LIDC-IDRI", "lidc-idri", "lidc"),
        title="LIDC-IDRI",
        access="https://www.cancerimagingarchive.net/collection/lidc-idri/ (images and XML annotations)",
        licence="believed to be CC BY 3.0",
        layout="LIDC-IDRI/PATIENT/STUDY/SERIES/*.dcm and tcia-lidc-xml/*/*.xml",
    ),
    DatasetSource(
        "lndb",
        ("ct",),
        lndb.list_scans,
        holds=lndb.FINDINGS.is_in,
        aliases=("LNDb",),
        title="LNDb",
        access="https://lndb.grand-challenge.org",
        licence="believed to be CC BY-NC-ND",
        layout="dataN/LNDb-ID.mhd, masks/LNDb-ID_radR.mhd, their .raw files, trainNodules.csv and trainCTs.csv",
    ),
)

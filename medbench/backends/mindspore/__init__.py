"""Imports MindSpore quietly and chooses its CPU kernels, before any module of this package uses it."""

import atexit
import ctypes
import os
import platform
import shutil
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

from medbench.errors import Unavailable

_AVX2 = 0x7  # dnnl_cpu_isa_avx2


def _keep_to_avx2(package: Path) -> None:
    """With AVX-512, MindSpore's oneDNN convolves by its reference loops, which take over ten times as long.

    The environment's variable for this would also hold back PyTorch's own copy of oneDNN.
    """
    if platform.machine() == "x86_64" and not os.environ.keys() & {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}:
        for library in package.glob("lib/libdnnl.so*"):
            ctypes.CDLL(str(library)).dnnl_set_max_cpu_isa(_AVX2)


# Both are read on import: no warnings on the terminal, and no rank_0/ in the user's folder after a failed compile.
os.environ.setdefault("GLOG_v", "4")
if "MS_OM_PATH" not in os.environ:
    os.environ["MS_OM_PATH"] = tempfile.mkdtemp(prefix="medbench-mindspore-")
    atexit.register(shutil.rmtree, os.environ["MS_OM_PATH"], ignore_errors=True)
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    raise Unavailable(f'MindSpore does not work with NumPy {np.__version__}. Run `pip install "numpy<2"`.')

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    _keep_to_avx2(Path(import_module("mindspore").__path__[0]))

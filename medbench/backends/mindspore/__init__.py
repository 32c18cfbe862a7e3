"""Imports MindSpore quietly, before any module of this package does."""

import atexit
import os
import shutil
import tempfile
import warnings
from importlib import import_module

import numpy as np

from medbench.errors import Unavailable

# Both are read on import: no warnings on the terminal, and no rank_0/ in the user's folder after a failed compile.
os.environ.setdefault("GLOG_v", "4")
if "MS_OM_PATH" not in os.environ:
    os.environ["MS_OM_PATH"] = tempfile.mkdtemp(prefix="medbench-mindspore-")
    atexit.register(shutil.rmtree, os.environ["MS_OM_PATH"], ignore_errors=True)
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    raise Unavailable(f'MindSpore does not work with NumPy {np.__version__}. Run `pip install "numpy<2"`.')

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import_module("mindspore")

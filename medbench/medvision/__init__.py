"""MedVision's scorer under its official module and function names. docs/medvision.md describes it."""

import os
import sys

if any(word.startswith(f"{__name__}.") for word in sys.orig_argv):
    # Run as a command, which multiplies no matrices. Idle BLAS threads would spin for a quarter of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

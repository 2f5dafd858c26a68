"""unittest-tap.py FILE [ARGUMENT ...]: runs a file of unittest tests as Python would, and has tappy
write each result to the file that $TAP_FILE names."""

import os
import runpy
import sys
import unittest
from pathlib import Path

from tap.runner import TAPTestResult
from tap.tracker import Tracker

with open(os.environ["TAP_FILE"], "w", buffering=1, errors="backslashreplace") as stream:
    TAPTestResult.tracker = Tracker(streaming=True, stream=stream)
    TAPTestResult.FORMAT = "{method_name}"
    setattr(unittest.TextTestRunner, "resultclass", TAPTestResult)
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")

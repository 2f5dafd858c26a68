"""unittest-tap.py FILE [ARGUMENT ...]: runs a file of unittest tests as Python would, and also
writes each result to the file that $TAP_FILE names."""

import os
import runpy
import sys
import unittest
from pathlib import Path


class TapResult(unittest.TextTestResult):
    def startTestRun(self) -> None:
        self.started: list[str] = []

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.started.append(test.id())

    def stopTestRun(self) -> None:
        # A subtest fails its test. A class or a module can fail or be skipped without starting.
        failed = [test for test, _ in self.failures + self.errors] + self.unexpectedSuccesses
        lines = {name: f"ok - {name}" for name in self.started}
        for test, why in self.skipped:
            lines[test.id()] = f"ok - {test.id()} # SKIP {' '.join(why.split())}"
        for test in failed:
            name = getattr(test, "test_case", test).id()
            lines[name] = f"not ok - {name}"
        TAP_FILE.write_text("\n".join([f"1..{len(lines)}", *lines.values(), ""]))


TAP_FILE = Path(os.environ["TAP_FILE"]).absolute()
setattr(unittest.TextTestRunner, "resultclass", TapResult)
del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
runpy.run_path(sys.argv[0], run_name="__main__")

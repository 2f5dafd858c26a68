"""Finds the built examples, and runs each test of them on every kind of device."""

import functools
import os
import subprocess
import sys
import unittest
from pathlib import Path

SOURCE = Path(os.environ["top_srcdir"])
BUILD = Path(os.environ["top_builddir"])
SANITIZER = os.environ.get("SANITIZER", "")
HELLO = BUILD / "examples/hello/hello"
PATIENCE = 60  # seconds before a program counts as hung


def configured(feature):
    return f"#define HAVE_{feature} 1" in (BUILD / "config.h").read_text()


def run(*command, env, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command, env=env, timeout=PATIENCE, check=False, **options)


@functools.cache
def why_not(device):
    """The reason that device cannot be tested here, or None."""
    if device != "cpu" and not configured(device.upper()):
        return f"built without {device}"
    if device == "opencl":
        error = run(HELLO, env={**os.environ, "EVGPU_DEVICE": device}).stderr.decode()
        if "no OpenCL platform" in error or "cannot load the OpenCL loader" in error:
            return error.strip()
    return None


class OnDevice(unittest.TestCase):
    """self.env selects self.device; for cuda that is the stand-in driver, like real hardware."""

    device = "cpu"

    def setUp(self):
        if why_not(self.device):
            self.skipTest(why_not(self.device))
        self.env = {**os.environ, "EVGPU_DEVICE": self.device}
        if self.device == "cuda":
            paths = [str(BUILD / "tests/standin/lib"), os.environ.get("LD_LIBRARY_PATH")]
            self.env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
            self.env["EVGPU_STANDIN"] = "hardware=1"

    def succeed(self, *command, **options):
        result = run(*command, env=self.env, **options)
        self.assertEqual(result.returncode, 0, result.stderr.decode())
        self.assertEqual(result.stderr, b"")
        return result.stdout


def on_every_device(base=OnDevice):
    """Makes a test case for each kind of device from a class of tests."""
    def decorate(tests):
        for device in "cpu", "cuda", "opencl":
            name = f"{tests.__name__}_{device}"
            case = type(name, (tests, base), {"device": device, "__module__": tests.__module__})
            setattr(sys.modules[tests.__module__], name, case)
        return tests
    return decorate


def main():
    """Exits as automake expects: with 77 if nothing could run."""
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(77 if len(result.skipped) == result.testsRun else 0)

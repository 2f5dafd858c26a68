"""Runs evgpu-bench for the tests, and says what this build has."""
import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["top_builddir"])
BENCH = BUILD / "bench/evgpu-bench"
FAULTY = BUILD / "tests/tools/bench/faulty-bench"
STAND_IN = BUILD / "tests/standin/lib/libcuda.so.1"
LIBRARY = BUILD / "src/.libs/libevgpu.so"
SANITIZER = os.environ.get("SANITIZER", "")
SHORT = 3  # the exit status
BRIEF = ["--seconds", "0.01", "--warmup", "0", "--rounds", "1", "--quiet"]


def has(feature):
    return f"#define HAVE_{feature} " in (BUILD / "config.h").read_text()


needs_stand_in = unittest.skipUnless(has("CUDA"), "built without CUDA")
needs_shared = unittest.skipUnless(LIBRARY.exists(), "built without the shared library")
slow_if_sanitized = unittest.skipIf(SANITIZER and not os.environ.get("EVGPU_TORTURE"),
                                    "under a sanitizer, only in the long run")
needs_wrk = unittest.skipUnless(shutil.which("wrk"), "wrk is not installed")
needs_libuv = unittest.skipUnless(has("LIBUV"), "built without libuv")
needs_opencl = unittest.skipUnless(
    has("OPENCL") and any(Path("/etc/OpenCL/vendors").glob("*.icd")), "no OpenCL runtime")


def run(*args, mistake=None, env=None):
    env = {**os.environ, "EVGPU_DEVICE": "cpu", "MISTAKE": mistake or "",
           "EVGPU_STANDIN_KERNELS": str(BENCH.parent), **(env or {})}
    return subprocess.run([FAULTY if mistake else BENCH, *map(str, args)], env=env, text=True,
                          capture_output=True, timeout=600, check=False)


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def report(command, *args, status=0, **how):
    done = run(command, *BRIEF, "--json", *args, **how)
    said = f"exit status {done.returncode}: {done.stderr}"
    assert done.returncode in [status, SHORT], said
    found = json.loads(done.stdout, parse_constant=refuse_constant)
    short = any(target["result"] == "short" for target in found.get("targets", []))
    assert done.returncode == (status or SHORT * short), said
    return found


def median(result, key):
    return result[key]["median"]

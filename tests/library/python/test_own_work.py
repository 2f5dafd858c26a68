"""python -m evgpu.bench puts a coroutine under evgpu-bench's load generator."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import DEVICES, PATIENCE, SOURCE

WORK = """
import asyncio

async def work(device, twist="", *more):
    numbers = []

    async def request(number, timeout):
        numbers.append(number)
        if twist == "raises" or twist == "late" and timeout:
            raise TimeoutError("too slow")
        await device.run(int, timeout=timeout)
    yield None if twist == "nothing" else request
    assert numbers == list(range(len(numbers)))
    print("closed on", device.name, more)
"""


class OwnWork(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name, "my wörk.py")

    def bench(self, command, *args, code=WORK, device="cpu"):
        self.file.write_text(code)
        return subprocess.run(
            [sys.executable, "-m", "evgpu.bench", command, "--work", self.file, "--device", device,
             "--json", "--seconds=0.01", "--warmup=0", "--rounds=1", *args],
            capture_output=True, text=True, timeout=PATIENCE)

    def report(self, *args, **how):
        done = self.bench(*args, **how)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout) | {"stderr": done.stderr}

    def test_run(self):
        for device in DEVICES:
            found = self.report("run", "plain", "a b", device=device)
            self.assertEqual([(each["workload"], each["depth"]) for each in found["results"]],
                             [("my wörk.py", 1), ("my wörk.py", 64)])
            self.assertIs(found["devices"][0]["stand_in"], device == "cuda")
            self.assertEqual(len(re.findall(rf"closed on {device}.* \('a b',\)", found["stderr"])),
                             2)
            for each in found["results"]:
                self.assertTrue(0 < each["p50_us"]["median"] <= each["p99_us"]["median"])

    def test_sweep_and_its_plot(self):
        plot = self.file.with_suffix(".svg")
        found = self.report("sweep", "--p99=1e9", "--svg", plot)
        self.assertEqual([each["peer"] for each in found["most_load"]], ["evgpu"])
        self.assertIn("Latency against load: my wörk.py", plot.read_text())

    def test_only_what_ends_in_time_is_goodput(self):
        for twist in "plain", "late":
            found = self.report("goodput", twist, "--rate=1K", "--deadline=60000")
            self.assertEqual(found["results"][0]["goodput_per_second"]["median"] > 0,
                             twist == "plain")

    def test_the_manual_s_example(self):
        page = (SOURCE / "docs/benchmarking.md").read_text()
        found = self.report("run", "8", code=re.search(r"```python\n(.*?)```", page, re.S)[1])
        self.assertGreater(found["results"][1]["chains"]["median"], 0)

    def test_failures_name_their_cause(self):
        for args, code, status, cause in [
                (["run", "raises"], WORK, 1, "evgpu on cpu: TimeoutError: too slow"),
                (["run", "nothing"], WORK, 1, "yield a coroutine function, not None"),
                (["run"], "async def work(device): pass", 1, "that yields"),
                (["run"], "def", 1, "SyntaxError"),
                (["run", "--device=abacus"], WORK, 1, "abacus"),
                (["run", "--peers=libuv"], WORK, 2, "only evgpu-bench takes --peers"),
                (["targets"], WORK, 2, "not one of run, sweep, goodput\n")]:
            with self.subTest(cause):
                done = self.bench(*args, code=code)
                self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
                self.assertIn(cause, done.stderr)

    def test_help(self):
        self.assertRegex(self.bench("run", "--help").stdout, r"(?s)async def work.*--p99")


if __name__ == "__main__":
    unittest.main(verbosity=2)

"""The package's benchmark runs to its end, whatever its figures."""

import os
import subprocess
import sys
import unittest

from harness import BUILD, DEVICES, PATIENCE, SOURCE, main


class Bench(unittest.TestCase):
    def test_each_row_has_a_figure(self):
        for device in DEVICES:
            result = subprocess.run(
                [sys.executable, SOURCE / "bench/python/bench.py", "--rounds=1", "--seconds=0.02",
                 "--kernels", BUILD / "bench/python/bench.so"], capture_output=True, text=True,
                env={**os.environ, "EVGPU_DEVICE": device}, timeout=PATIENCE)
            self.assertEqual((result.returncode, result.stderr),
                             (3 if "   short\n" in result.stdout else 0, ""))
            self.assertEqual(len(result.stdout.splitlines()), 1 + (5 if device == "cpu" else 7))


if __name__ == "__main__":
    main()

"""The cuBLAS example. The CUDA runtime does not work on the stand-in driver, so its results can be
checked only on a real GPU."""

import os
import unittest

from programs import BUILD, HELLO, main, run

GEMM = BUILD / "examples/cublas/gemm"


@unittest.skipUnless(GEMM.exists(), "built without cuBLAS")
class Gemm(unittest.TestCase):
    def test_products_match_the_hosts(self):
        probe = run(HELLO, env={**os.environ, "EVGPU_DEVICE": "cuda"})
        if probe.returncode != 0 or b"stand-in" in probe.stdout:
            self.skipTest(f"needs a real GPU: {(probe.stderr or probe.stdout).decode().strip()}")
        result = run(GEMM, env=os.environ)
        self.assertEqual(result.returncode, 0, result.stderr.decode())
        self.assertRegex(result.stdout.decode(), "^8 of 8 products right on cuda:0")

    def test_without_a_gpu_it_says_so(self):
        result = run(GEMM, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
        self.assertEqual((result.returncode, result.stdout), (1, b""))
        self.assertRegex(result.stderr.decode(), "(?i)^gemm: .*cuda")


if __name__ == "__main__":
    main()

"""cuBLAS and oneDNN: each is needed only for its own device, and CUDA's graphs are captured."""

import shutil
import subprocess
import unittest
from unittest import mock

import harness
import tiny_model
from serving import PROGRAM, EmbeddingTest

BLAS = ("libcublas.so.12", "libcublas.so.13")
DNNL = ("libdnnl.so.2", "libdnnl.so.3")


class Libraries(EmbeddingTest):
    def setUp(self):
        self.model = self.new_folder()
        self.reference = tiny_model.write(self.model, hidden=8, heads=1, inner=8)

    def hide(self, *names):
        """Puts empty files first on the library path, and returns their folder."""
        folder, plain = self.new_folder(), harness.environment

        def environment(*arguments):
            variables = plain(*arguments)
            return variables | {"LD_LIBRARY_PATH": f"{folder}:{variables['LD_LIBRARY_PATH']}"}
        folder.mkdir()
        for name in names:
            (folder / name).touch()
        patch = mock.patch.object(harness, "environment", environment)
        patch.start()
        self.addCleanup(patch.stop)
        return folder

    def assert_serves(self):
        self.assert_close(self.start(self.model).embed("fox"), self.reference.vectors(["fox"]))

    def assert_does_not_start(self, cause, *options, standin=""):
        result = subprocess.run([PROGRAM, f"--model={self.model}", "--port=0", *options], text=True,
                                env=harness.environment(self.device, standin), capture_output=True,
                                timeout=harness.PATIENCE)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertRegex(result.stderr, cause)


class OnTheCpu(Libraries):
    def test_it_needs_no_cublas(self):
        self.hide(*BLAS)
        self.assert_serves()

    def test_it_says_that_it_needs_onednn(self):
        self.hide(*DNNL)
        self.assert_does_not_start("cannot run on cpu: matrix products need oneDNN: .*libdnnl.so")

    def test_a_precision_that_it_lacks_is_refused(self):
        self.assert_does_not_start("half precision needs a CUDA device", "--precision=Half")
        self.assert_does_not_start('takes single or half, not "16"', "--precision=16")


class OnTheStandIn(Libraries):
    device = "cuda"

    def test_it_needs_no_onednn_and_takes_the_other_cublas(self):
        ours, = (harness.BUILD / "tests/standin/lib").glob("libcublas.so.*")
        other, = set(BLAS) - {ours.name}
        shutil.copy(ours, self.hide(ours.name, *DNNL) / other)
        self.assert_serves()

    def test_it_says_that_it_needs_cublas(self):
        self.hide(*BLAS)
        self.assert_does_not_start("on cuda:0: matrix products need cuBLAS.*libcublas.so")

    def test_a_product_that_fails_says_why_and_fails_alone(self):
        server = self.start(self.model)
        server.control("fail_on=cuLaunchKernel,fail_with=1,fail_at=3")  # after gather and a norm
        self.assert_refused(server.ask("a"), 500, "cuBLAS could not multiply: the function failed")
        self.assert_close(server.embed("a"), self.reference.vectors(["a"]))

    def test_after_two_batches_each_is_one_launch_of_a_graph(self):
        def counts(batches, precision):
            server = self.start(self.model, precision=precision)
            for _ in range(batches):
                server.embed("fox")
            server.stop()
            return server.driver_counts()
        for precision in "single", "half":
            with self.subTest(precision):
                few, many = counts(2, precision), counts(12, precision)
                self.assertEqual((many["cuStreamBeginCapture"], many["captures_ruined"]), (1, 0))
                calls = "cuGraphLaunch", "cuLaunchKernel", "cuMemsetD8Async"
                self.assertEqual([many[call] - few[call] for call in calls], [10, 0, 0])

    def test_half_precision_is_close(self):
        reference = tiny_model.write(self.model)
        server = self.start(self.model, precision="half", standin="races=kernels")
        error = abs(server.embed(tiny_model.TEXTS) - reference.vectors(tiny_model.TEXTS)).max()
        self.assertTrue(1e-5 < error < 2e-3, error)


if __name__ == "__main__":
    unittest.main()

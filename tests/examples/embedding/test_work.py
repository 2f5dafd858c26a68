"""The model as work for evgpu-bench."""

import json
import subprocess
import unittest

import harness
import tiny_model
from serving import EmbeddingTest

FOLDER = harness.BUILD / "examples/embedding-server"
WORK = FOLDER / ".libs/work.so"


@unittest.skipUnless(WORK.exists(), "built without the shared library")
class OnTheCpu(EmbeddingTest):
    def bench(self, *args):
        return subprocess.run(
            [harness.BUILD / "bench/evgpu-bench", "--work", WORK, "--json", "--rounds=1",
             "--seconds=0.01", "--warmup=0", "--depth=6", *args], capture_output=True, text=True,
            env=harness.environment(self.device) | {"EVGPU_STANDIN_KERNELS": str(FOLDER)})

    def test_texts_are_batched(self):
        model = self.new_folder()
        tiny_model.write(model, hidden=8, heads=1, inner=8)
        done = self.bench(model, "fox", "", "the quick dog")
        self.assertEqual(done.returncode, 0, done.stderr)
        [result] = json.loads(done.stdout)["results"]
        self.assertGreater(result["chains"]["median"], 0)
        self.assertGreater(result["items_per_batch"]["median"], 1)

    def test_bad_arguments(self):
        for args, cause in (["fox"], "one or more texts"), ([self.new_folder(), "fox"], "no such"):
            done = self.bench(*args)
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr)


class OnTheStandIn(OnTheCpu):
    device = "cuda"


if __name__ == "__main__":
    unittest.main()

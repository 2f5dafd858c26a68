"""Every row gives a figure or a reason, and its verdict follows from the figure. Whether a
target is met is for a quiet machine to say, not for a test."""
import os
import unittest

from tool import (BRIEF, SANITIZER, STAND_IN, median, needs_libuv, needs_opencl,
                  needs_stand_in, report, run)


class Targets(unittest.TestCase):
    def measured(self, *args, **how):
        found = report("targets", "--peers", "none", *args, **how)
        for target in found["targets"]:
            self.assertIn(target["result"], ["met", "short", "reported"], target)
            figure = median(target, "figure")
            self.assertEqual(target["bound"] is None, target["result"] == "reported")
            if target["bound"] not in [None, figure]:
                met = (figure > target["bound"]) == ("at least" in target["target"])
                self.assertEqual(target["result"], "met" if met else "short", target)
        return found

    @needs_libuv
    def test_ratio_is_against_libuv_at_its_best(self):
        found = self.measured("round-trip", "rate", "bare-rate")
        keys = ["p50_us", "p99_us", "chains_per_second", "chains_per_second"]
        for target, key, best in zip(found["targets"], keys, [min, min, max, max], strict=True):
            own, *others = (median(result, key) for result in found["results"]
                            if result["row"] == target["row"])
            self.assertEqual(len(others), 3)
            self.assertAlmostEqual(median(target, "figure") / (own / best(others)), 1)

    @needs_libuv
    def test_crowded_rows(self):
        self.assertEqual(len(self.measured("one-core", "busy", "one-core-busy")["targets"]), 3)

    def test_rest_and_timer(self):
        self.assertEqual(len(self.measured("rest", "timer")["targets"]), 3)

    @unittest.skipIf(SANITIZER and not os.environ.get("EVGPU_TORTURE"), "a million chains is slow")
    def test_backlog(self):
        found = self.measured("backlog-tracked")
        self.assertEqual([result["depth"] for result in found["results"]], [1_000_000, 10_000])
        self.assertGreater(median(found["targets"][1], "figure"), 16)

    @unittest.skipIf(SANITIZER, "a sanitizer's allocator cannot be counted")
    def test_waste_is_short(self):
        found = report("targets", "steady", mistake="waste")
        self.assertEqual(found["targets"][0]["result"], "short")
        self.assertNotEqual(found["targets"][1]["result"], "met")

    @needs_stand_in
    def test_stand_in_rows(self):
        found = self.measured("--stand-in", STAND_IN, "stand-in-basics")
        self.assertEqual({target["device"] for target in found["targets"]}, {"stand-in"})
        rows = {target["row"] for target in found["targets"]}
        self.assertEqual(rows, {"stand-in-rest", "stand-in-timer", "pipeline", "driver-calls"})

    @needs_stand_in
    def test_stand_in_gives_no_gpu_figure(self):
        found = report("targets", "--peers", "none", "gpu-round-trip", "gpu-rate", "gpu-timer",
                       env={"LD_LIBRARY_PATH": str(STAND_IN.parent)})
        self.assertEqual((found["results"], len(found["targets"])), ([], 3))
        for target in found["targets"]:
            self.assertEqual((target["result"], target["figure"]), ("not measured", None))
            self.assertIn("stand-in", target["reason"])

    @needs_opencl
    def test_opencl_rows(self):
        found = self.measured("opencl")
        self.assertEqual([target["device"] for target in found["targets"]], ["opencl:0"] * 2)
        self.assertEqual(found["targets"][0]["result"], "reported")

    def test_missing_wrk_is_named(self):
        target, = report("targets", "http", mistake="none", env={"PATH": "/none"})["targets"]
        self.assertEqual(target["result"], "not measured")
        self.assertIn("wrk is not installed", target["reason"])

    def test_markdown_table(self):
        text = run("targets", *BRIEF, "--markdown", "timer", "pipeline").stdout
        self.assertRegex(text, r"\| timer \| A 1 ms timer[^|]*\| cpu \|.*\| (met|short) \|\n")
        self.assertRegex(text, r"\| pipeline \|.*\| not measured \|\n")
        self.assertIn("- pipeline: no --stand-in was given", text)
        self.assertIn("Every trial took 0.01 s", text)


if __name__ == "__main__":
    unittest.main(verbosity=2)

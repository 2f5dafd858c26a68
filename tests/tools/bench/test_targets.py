"""Every row gives a figure or a reason, and its verdict follows from the figure. Whether a
target is met is for a quiet machine to say, not for a test."""
import os
import re
import subprocess
import unittest
from pathlib import Path

from tool import (BENCH, BRIEF, LIBRARY, SANITIZER, STAND_IN, has, median, needs_libuv,
                  needs_opencl, needs_shared, needs_stand_in, report, run, slow_if_sanitized)

SMALL = ["--shrink", 256]
# What a machine or a build may lack.
EXCUSES = "needs root|and so root|a build with a sanitizer|was too short"


def children(parent):
    """Each as its id, and a key that puts the oldest first."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == parent:
            found.append((path.parent.name, (int(fields[19]), int(path.parent.name))))
    return found


class Targets(unittest.TestCase):
    def measured(self, *args, **how):
        found = report("targets", "--peers", "none", *SMALL, *args, **how)
        for target in found["targets"]:
            if target["result"] == "not measured":
                self.assertRegex(target["reason"], EXCUSES)
                continue
            self.assertIn(target["result"], ["met", "short", "reported"], target)
            if target["figure"] is None:  # infinite: what was awaited never came
                self.assertNotEqual(target["result"], "met")
                continue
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

    def test_backlog(self):
        found = self.measured("backlog", "--shrink", 50)
        self.assertEqual([result["depth"] for result in found["results"]], [20_000, 200])
        self.assertGreater(median(found["targets"][1], "figure"), 16)

    @unittest.skipIf(SANITIZER, "a sanitizer's allocator cannot be counted")
    def test_waste_is_short(self):
        found = report("targets", "steady", mistake="waste")
        self.assertEqual(found["targets"][0]["result"], "short")
        self.assertNotEqual(found["targets"][1]["result"], "met")

    @needs_stand_in
    @slow_if_sanitized
    def test_stand_in_rows(self):
        found = self.measured("--stand-in", STAND_IN, "stand-in-basics")
        self.assertEqual({target["device"] for target in found["targets"]}, {"stand-in"})
        rows = {target["row"] for target in found["targets"]}
        self.assertEqual(rows, {"stand-in-rest", "stand-in-timer", "pipeline"})

    @needs_stand_in
    @slow_if_sanitized
    def test_engine_rows(self):
        found = self.measured("--stand-in", STAND_IN, "stand-in-engine")

        def figures(row, key):
            return [median(result, key) for result in found["results"]
                    if result["row"] == row and result.get(key)]

        self.assertNotIn("not measured", [target["result"] for target in found["targets"]])
        # No engine can do with fewer calls than steps, or with no thread.
        self.assertGreaterEqual(figures("driver-calls", "driver_calls_without_queries")[1], 3)
        self.assertGreaterEqual(figures("chain-calls", "driver_calls_without_queries")[0], 300)
        self.assertGreater(min(figures("threads", "evgpu_threads")), 0)
        self.assertIn(figures("ahead", "run_unattended")[0], range(1, 301))
        self.assertIn(figures("ahead", "run_after_cancel")[0], range(271))

    @needs_stand_in
    def test_queries_are_told_from_other_calls(self):
        _, polling = report("run", "--device", "cuda", "--stand-in", STAND_IN, "--depth", 1,
                            "--peers", "cuda-poll")["results"]
        self.assertAlmostEqual(median(polling, "driver_calls_without_queries"), 2, places=3)
        self.assertGreaterEqual(median(polling, "driver_calls_per_chain"), 3)

    @needs_stand_in
    def test_a_late_waiter_is_seen(self):
        env = {"EVGPU_STANDIN": "stall_on=cuLaunchKernel,stall_us=30000"}
        found = self.measured("--stand-in", STAND_IN, "callers-work", "uneven-kernels", env=env)
        self.assertEqual(len(found["results"]), 5)
        for result in found["results"]:
            self.assertGreater(median(result, "p50_us"), 29000)

    @needs_libuv
    def test_round_trip_from_a_socket(self):
        found = self.measured("server-round-trip")
        self.assertEqual(len(found["results"]), 4)
        for result in found["results"]:
            self.assertGreater(median(result, "chains"), 0)

    def test_the_worst_cause_is_judged(self):
        found = self.measured("all-due")
        self.assertEqual(len(found["results"]), 5)
        self.assertEqual(median(found["targets"][0], "figure"),
                         max(median(result, "dispatch_p99_9_us") for result in found["results"]))

    @unittest.skipIf(SANITIZER or not has("JEMALLOC_JEMALLOC_H"), "needs jemalloc as malloc")
    def test_jemalloc_is_set_against_the_range_allocator(self):
        # A trial fails if its pool has the other allocator.
        found = self.measured("jemalloc")
        rates = [median(result, "chains_per_second") for result in found["results"]]
        ratios = [median(target, "figure") for target in found["targets"]]
        self.assertAlmostEqual(ratios[0] / (rates[0] / rates[1]), 1)
        self.assertAlmostEqual(ratios[3] / (rates[2] / rates[3]), 1)

    def test_other_cpu_scenarios(self):
        rows = ["deadline", "urgent", "container", "weights", "clear-device", "clear-host"]
        self.assertEqual({target["row"] for target in self.measured(*rows)["targets"]}, set(rows))

    @needs_stand_in
    @slow_if_sanitized
    def test_stand_in_scenarios(self):
        found = self.measured("--stand-in", STAND_IN, "stand-in-load")
        kept = [median(result, "rate_kept") for result in found["results"]
                if result["row"] == "big-copy"]
        self.assertEqual(len(kept), 4)
        self.assertEqual(median(found["targets"][1], "figure"), min(kept))

    @slow_if_sanitized
    def test_transfers_and_graphs(self):
        words = ["cpu-transfers"] + ["stand-in-transfers", "graph"] * has("CUDA")
        found = self.measured(*words, *["--stand-in", STAND_IN] * has("CUDA"))
        self.assertEqual([result["peer"] for result in found["results"]][:3],
                         ["evgpu", "by-hand", "by-hand"])
        frame = [median(result, "p50_us") for result in found["results"]
                 if result["row"] == "frame"]
        ratios = [median(target, "figure") for target in found["targets"]
                  if target["row"] == "frame"]
        for ratio, time in zip(ratios, frame[:2], strict=True):
            self.assertAlmostEqual(ratio / (time / frame[2]), 1)

    @unittest.skipUnless(has("UCX"), "built without UCX")
    @needs_shared
    @slow_if_sanitized
    def test_rows_of_peers(self):
        found = self.measured("peer-ways", "peer-rest")
        pages, shared, flat, *resting = found["results"]
        for target, result in zip(found["targets"], [pages, shared]):
            self.assertAlmostEqual(median(target, "figure"), median(result, "bytes_per_second")
                                   / median(flat, "bytes_per_second"))
        self.assertEqual(median(found["targets"][2], "figure"),
                         max(median(result, "cpu_percent") for result in resting))

    @unittest.skipUnless(has("UCX"), "built without UCX")
    @needs_shared
    @slow_if_sanitized
    def test_rivals_of_peers_give_a_figure_or_a_reason(self):
        for target in report("targets", *SMALL, "peer-flat", "nixl-small")["targets"]:
            if target["result"] == "not measured":
                self.assertRegex(target["reason"], "is not installed|cannot make a network namesp")
            else:
                self.assertGreater(median(target, "figure"), 0)

    def test_batcher_rows(self):
        found = self.measured("cpu-batching")
        capacity = 32 / (0.004 + 32 * 0.0001)
        for result, target in zip(found["results"][:3], found["targets"]):
            self.assertAlmostEqual(result["offered_per_second"] / capacity, 3)
            self.assertAlmostEqual(median(result, "goodput_per_second") / capacity,
                                   median(target, "figure"))

    @needs_stand_in
    def test_library_calls_and_decoding(self):
        found = self.measured("--stand-in", STAND_IN, "library-graph", "decoding")
        decoding, graph, chain = found["results"]
        self.assertEqual(median(decoding, "items_per_batch"), 256)
        self.assertEqual([graph["row"], chain["row"]], ["library-graph"] * 2)
        self.assertGreater(median(found["targets"][-1], "figure"), 300)

    def test_folder_that_is_missing_and_not_utf8(self):
        found = report("targets", "file-read", env={"TMPDIR": os.fsdecode(b"/no/\xff")})
        self.assertIn("cannot make a file in /no/?", found["targets"][0]["reason"])

    @needs_shared
    def test_baseline_rows_need_a_baseline(self):
        found = self.measured("cpu-baseline", "--baseline", LIBRARY,
                              *["stand-in-baseline", "--stand-in", STAND_IN] * has("CUDA"))
        self.assertEqual([result["peer"] for result in found["results"]],
                         ["evgpu", "baseline"] * (6 if has("CUDA") else 3))
        target, = report("targets", "baseline-rate")["targets"]
        self.assertEqual(target["reason"], "no --baseline was given")
        self.assertNotIn("baseline", run("targets", "--list").stdout)

    def test_brief_report_keeps_every_target(self):
        found = self.measured("--brief", "timer", "deadline")
        self.assertEqual((len(found["targets"]), found["results"]), (2, []))

    def test_gpu_parts_cover_the_rows_and_fit_a_short_loan(self):
        def listed(word):
            head, _, _, *lines = run("targets", "--list", word).stdout.splitlines()
            return int(re.search(r"\d+", head)[0]), [line.split() for line in lines]

        rows = []
        for part in ["basics", "engine", "load", "transfers", "batching", "peers"]:
            seconds, lines = listed(f"gpu-{part}")
            self.assertLess(seconds, 6 * 60)
            self.assertGreater(seconds, 2 * sum(int(trials) for _, _, trials, _ in lines))
            rows += lines
        self.assertEqual(rows, listed("gpu")[1])

    @needs_stand_in
    def test_gpu_run_holds_the_device_and_shows_rows_before_its_end(self):
        command = [BENCH, "targets", "--seconds", "600", "gpu-container", "gpu-break-even"]
        env = {**os.environ, "LD_LIBRARY_PATH": str(STAND_IN.parent)}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as tool:
            try:
                self.assertIn("An idle process holds stand-in", tool.stderr.readline())
                holder = min(children(tool.pid), key=lambda child: child[1])
                shown = ""
                while (line := tool.stderr.readline()) and not line.startswith("[2/2]"):
                    shown += line
                self.assertRegex(shown, "gpu-container +gpu +default limits")
                self.assertIn(holder, children(tool.pid))
                self.assertIn("libcuda.so.1", Path(f"/proc/{holder[0]}/maps").read_text())
            finally:
                tool.kill()
            tool.stderr.read()  # ends once the holder and the trial have gone too

    @needs_stand_in
    def test_stand_in_gives_no_gpu_figure(self):
        found = report("targets", "--peers", "none", "gpu-round-trip", "gpu-rate", "gpu-timer",
                       env={"LD_LIBRARY_PATH": str(STAND_IN.parent)})
        self.assertEqual((found["results"], len(found["targets"])), ([], 3))
        for target in found["targets"]:
            self.assertEqual((target["result"], target["figure"]), ("not measured", None))
            self.assertIn("stand-in", target["reason"])

    @needs_stand_in
    def test_rehearsal_has_one_round_unless_more_are_asked_for(self):
        env = {"LD_LIBRARY_PATH": str(STAND_IN.parent)}
        words = ["targets", "--seconds", "0.01", "--warmup", "0", "gpu-lone-item"]
        self.assertIn("ran 1 round on", run(*words, env=env).stdout)
        self.assertIn("ran 2 rounds on", run(*words, "--rounds", "2", env=env).stdout)

    @needs_opencl
    def test_opencl_rows(self):
        found = self.measured("opencl")
        self.assertEqual([target["device"] for target in found["targets"]], ["opencl:0"])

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

"""Every workload runs on every device and peer, and the reports hold together. No test here
depends on how fast anything is."""
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from tool import (BRIEF, SANITIZER, STAND_IN, has, median, needs_opencl, needs_stand_in, needs_wrk,
                  report, run, slow_if_sanitized)

WORKLOADS = ["empty", "tracked", "transfer", "upload", "download"]
SVG = "{http://www.w3.org/2000/svg}"
TWO_PEERS = ["--workload", "batched", "--kernel-us", 0, "--peers", "first-come"]  # in any build
SIZE = 16388  # a block of the kernel and one word more


class Workloads(unittest.TestCase):
    def check(self, result):
        self.assertGreater(median(result, "chains_per_second"), 0)
        self.assertLessEqual(median(result, "p50_us"), median(result, "p99_us"))
        self.assertLessEqual(median(result, "p99_us"), median(result, "p99_9_us"))
        self.assertGreater(median(result, "cpu_us_per_chain"), 0)
        self.assertGreater(median(result, "peak_memory_bytes"), 1 << 20)
        if result["size"]:
            self.assertAlmostEqual(median(result, "bytes_per_second") / result["size"]
                                   / median(result, "chains_per_second"), 1)

    def all_workloads(self, peers, *args, workloads=WORKLOADS):
        sizes = ["--size", SIZE] if "transfer" in workloads else []
        found = report("run", "--workload", ",".join(workloads), *sizes, "--depth", 5,
                       "--peers", ",".join(peers), *args)
        self.assertEqual([(result["workload"], result["peer"]) for result in found["results"]],
                         [(workload, peer) for workload in workloads for peer in peers])
        for result in found["results"]:
            self.check(result)
        return found

    def test_cpu(self):
        peers = ["evgpu"] + ["libuv"] * has("LIBUV") + ["libevent"] * has("LIBEVENT_PTHREADS")
        self.all_workloads(peers)

    def test_crowded(self):
        self.all_workloads(["evgpu"], "--cpus", 1, "--busy", 1, workloads=["tracked"])

    @unittest.skipUnless(has("STARPU"), "built without StarPU")
    @unittest.skipIf(SANITIZER == "address", "a plug-in that StarPU loads and unloads leaks")
    def test_starpu(self):
        self.all_workloads(["evgpu", "starpu"], workloads=["tracked", "transfer"])

    @needs_stand_in
    def test_stand_in_is_never_called_a_gpu(self):
        found = self.all_workloads(["evgpu", "cuda-hostfunc", "cuda-poll", "cuda-sync"],
                                   "--device", "cuda", "--stand-in", STAND_IN)
        self.assertTrue(found["devices"][0]["stand_in"])
        self.assertEqual({result["device"] for result in found["results"]}, {"stand-in"})
        text = run(*BRIEF, "--device", "cuda", "--peers", "none", "--depth", 1,
                   env={"LD_LIBRARY_PATH": str(STAND_IN.parent)})
        self.assertIn("not a GPU", text.stdout)

    @needs_stand_in
    def test_long_chains(self):
        found = self.all_workloads(["evgpu", "evgpu-graph", "cuda-hostfunc", "cuda-graph"],
                                   "--steps", 9, "--device", "cuda", "--stand-in", STAND_IN,
                                   workloads=["long"])
        for result in found["results"]:
            self.assertGreater(median(result, "submit_us"), 0)

    def test_batchers(self):
        peers = ["evgpu", "first-come", "fixed-delay"]
        found = self.all_workloads(peers, "--kernel-us", 0, workloads=["batched"])
        self.assertGreater(median(found["results"][2], "p99_9_us"), 9900)

    def test_batchers_refuse_an_overload(self):
        found = report("run", "--workload", "batched", "--rate", "200K", "--deadline", 20,
                       "--seconds", 0.05)
        self.assertEqual(len(found["results"]), 3)
        for result in found["results"]:
            self.assertLess(median(result, "chains_per_second"), 32 / 0.0072 * 1.01)

    @needs_opencl
    def test_opencl(self):
        self.all_workloads(["evgpu", "opencl-callback"], "--device", "opencl")

    @needs_wrk
    def test_http(self):
        found = report("run", "--workload", "http", "--depth", 4)
        self.assertEqual([result["peer"] for result in found["results"]], ["evgpu", "echo"])
        for result in found["results"]:
            self.check(result)


class Reports(unittest.TestCase):
    def test_rounds_give_a_spread(self):
        rate = report("run", "--peers", "none", "--depth", 2,
                      "--rounds", 3)["results"][0]["chains_per_second"]
        self.assertLess(rate["min"], rate["median"])
        self.assertLess(rate["median"], rate["max"])

    def test_markdown_is_a_table(self):
        text = run(*BRIEF, "--markdown", *TWO_PEERS, "--depth", "1,2").stdout
        rows = [line.split("|") for line in text.splitlines() if line.startswith("|")]
        self.assertEqual(len(rows), 2 + 4)
        self.assertEqual(len({len(row) for row in rows}), 1)
        self.assertRegex("".join(rows[1]), "^[-:]+$")

    def test_progress_stays_out_of_the_report(self):
        done = run(*BRIEF[:-1], "--peers", "none", "--depth", "1,2")
        self.assertEqual(done.stderr.splitlines(), ["[1/2] empty", "[2/2] empty"])
        self.assertNotIn("[1/2]", done.stdout)

    def test_sweep_and_its_plot(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "a <b> & c.svg")
            found = report("sweep", *TWO_PEERS, "--depth", 4, "--p99", 5000, "--svg", path)
            root = ElementTree.parse(path).getroot()
        self.assertEqual([most["peer"] for most in found["most_load"]], ["evgpu", "first-come"])
        for most in found["most_load"]:
            points = [result for result in found["results"]
                      if result["peer"] == most["peer"] and result["offered_per_second"]
                      and result["p99_us"]]
            held = [point["offered_per_second"] for point in points
                    if median(point, "p99_us") <= 5000
                    and median(point, "unserved") <= median(point, "chains") / 100]
            self.assertEqual(most["offered_per_second"], max(held, default=None))
            self.check_curves(root, most["peer"], points)

    def check_curves(self, root, peer, points):
        p50, p99 = ([tuple(map(float, pair.split(","))) for pair in line.get("points").split()]
                    for line in root.findall(f"{SVG}g[@id='{peer}']/{SVG}polyline"))
        self.assertEqual(len(p99), len(points))
        for (x, y50), (_, y99) in zip(p50, p99):
            self.assertTrue(0 < x < float(root.get("width")))
            self.assertTrue(0 < y99 <= y50 < float(root.get("height")))
        # More load is further right, and more latency further up.
        self.assertEqual([x for x, _ in p99], sorted(x for x, _ in p99))
        heights = [y for _, (_, y) in sorted(zip((median(p, "p99_us") for p in points), p99))]
        self.assertEqual(heights, sorted(heights, reverse=True))

    @slow_if_sanitized
    def test_goodput_and_its_plot(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "goodput.svg")
            found = report("goodput", "--workload", "long", "--steps", 2, "--svg", path)
            root = ElementTree.parse(path).getroot()
        for peer in ["evgpu", "evgpu-graph"]:
            points = [result for result in found["results"] if result["peer"] == peer]
            self.assertEqual([round(point["offered_per_second"] / found["capacity_per_second"], 2)
                              for point in points], [0.25, 0.5, 0.75, 1, 1.25, 2, 3, 5, 10])
            line, = root.findall(f"{SVG}g[@id='{peer}']/{SVG}polyline")
            heights = [float(pair.split(",")[1]) for pair in line.get("points").split()]
            goodputs = [median(point, "goodput_per_second") for point in points]
            ordered = [y for _, y in sorted(zip(goodputs, heights, strict=True))]
            self.assertEqual(ordered, sorted(ordered, reverse=True))

    def test_sweep_that_nothing_holds(self):
        found = report("sweep", "--peers", "none", "--depth", 4, "--p99", 0.001)
        self.assertIsNone(found["most_load"][0]["offered_per_second"])


if __name__ == "__main__":
    unittest.main(verbosity=2)

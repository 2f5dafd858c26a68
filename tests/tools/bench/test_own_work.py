"""--work loads the user's shared object, here work.c, and each command measures it."""
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from tool import BRIEF, BUILD, LIBRARY, STAND_IN, median, needs_shared, needs_stand_in, report, run

WORK = BUILD / "tests/tools/bench/.libs/work.so"
SVG = "{http://www.w3.org/2000/svg}"
OVERLOAD = ["--rate", "100M", "--seconds", 0.001, "--deadline", 20, "--depth", 64]


@needs_shared
class OwnWork(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def trials(self, *args, device="cpu"):
        """Each result, with what the work itself counted in that trial."""
        done = run(*BRIEF, "--json", "--work", WORK, *args)
        self.assertEqual(done.returncode, 0, done.stderr)
        results = json.loads(done.stdout)["results"]
        probe, *counts = re.findall(rf"closed on {device}: (.*)", done.stderr)
        self.assertEqual((probe, len(counts)), ("0 0 0 0", len(results)))
        names = "served", "timed_out", "refused", "most_items"
        return [result | dict(zip(names, map(int, line.split())))
                for result, line in zip(results, counts)]

    def test_chains(self):
        results = self.trials("chain")
        self.assertEqual([(each["workload"], each["peer"], each["depth"]) for each in results],
                         [("work.so", "evgpu", 1), ("work.so", "evgpu", 16)])
        for each in results:
            self.assertTrue(0 < median(each, "chains") < each["served"])
            self.assertTrue(0 < median(each, "submit_us") <= median(each, "p99_us"))
            self.assertNotIn("items_per_batch", each)

    def test_batches_have_the_work_s_limits_and_are_kept_full(self):
        alone, busy = self.trials("batch")
        self.assertEqual((alone["depth"], median(alone, "items_per_batch")), (1, 1))
        self.assertEqual((busy["depth"], busy["most_items"], busy["refused"]), (20, 3, 0))
        self.assertGreater(median(busy, "items_per_batch"), 1)

    @needs_stand_in
    def test_cuda(self):
        for kind in "chain", "batch":
            [result] = self.trials(kind, "--depth", 4, "--device", "cuda", "--stand-in", STAND_IN,
                                   device="cuda:0")
            self.assertEqual(result["device"], "stand-in")
            self.assertGreater(median(result, "driver_calls_per_chain"), 0)

    def test_what_times_out_or_is_refused_is_no_goodput(self):
        for args in ["chain", "stuck"], ["batch", "stuck"]:
            [result] = self.trials(*args, *OVERLOAD)
            self.assertEqual((median(result, "goodput_per_second"), result["served"]), (0, 8))
            self.assertGreater(result["timed_out"], 0)
        for args in ["chain", "tight"], ["batch"]:
            [result] = self.trials(*args, *OVERLOAD)
            self.assertGreater(result["refused"], 0)
            self.assertLessEqual(median(result, "chains"), result["served"])

    def title(self, path):
        return ElementTree.parse(path).find(SVG + "text").text

    def test_sweep_and_goodput_with_their_plots(self):
        work = shutil.copy(WORK, self.folder / "a <modèl>, 2.so")
        plot = self.folder / "plot.svg"
        found = report("sweep", "--work", work, "chain", "--p99", 1e9, "--svg", plot)
        self.assertEqual([each["peer"] for each in found["most_load"]], ["evgpu"])
        self.assertGreater(len(found["results"]), 4)
        self.assertEqual(self.title(plot), "Latency against load: a <modèl>, 2.so requests on cpu")
        found = report("goodput", "--work", work, "batch", "--rate", "1K,2K", "--svg", plot,
                       "--deadline", 60000)
        self.assertGreater(found["capacity_per_second"], 0)
        for result in found["results"]:
            self.assertGreater(median(result, "goodput_per_second"), 0)
        self.assertRegex(self.title(plot), "^Goodput against load: a <modèl>")

    def test_the_manual_s_example(self):
        source, work = Path(os.environ["top_srcdir"]), self.folder / "work.so"
        code = re.search(r"```c\n(.*?)```", (source / "docs/benchmarking.md").read_text(), re.S)[1]
        subprocess.run([*shlex.split(os.environ["CC"]), "-shared", "-fPIC", "-o", work,
                        BUILD / "examples/hello/scale.module.o", "-I", source / "include", "-xc",
                        "-", "-L", LIBRARY.parent, "-levgpu"], input=code, text=True, check=True)
        for result in report("run", "--work", work)["results"]:
            self.assertGreater(median(result, "chains"), 0)

    def test_bare_name_is_in_the_current_folder(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(WORK.parent)
        self.assertTrue(report("run", "--work", "work.so", "--", "chain", "--its-own")["results"])

    def test_failures_name_their_cause(self):
        text = self.folder / "work.c"
        text.write_text("/* The source, by mistake. */\n" * 9)
        another = shutil.copy(LIBRARY, self.folder / "another.so")
        for args, status, cause in [
                ([WORK], 1, "work.so on cpu: give chain or batch"),
                ([WORK, "neither"], 1, "one of build_chain and build_batch"),
                ([WORK, "batch", "both"], 1, "one of build_chain and build_batch"),
                ([WORK, "chain", "huge"], 1, "may be at most 1048576"),
                ([WORK, "chain", "open-fails"], 1, r"returned -10001: .*flags"),
                ([WORK, "chain", "wrong"], 1, "the number did not come back"),
                ([WORK, "batch", "step-fails"], 1, "ended with 7: .*no such tensor"),
                ([WORK, "chain", "tight", "--depth", 9], 1, "give a smaller --depth"),
                ([WORK, "chain", "crash"], 1, "ended by a signal"),
                ([LIBRARY], 1, r"exports no evgpu_bench_open\(\)"),
                ([another], 1, "different copies of libevgpu"),
                ([text], 1, "invalid ELF header"),
                (["no/such.so"], 2, 'cannot read "no/such.so"'),
                ([WORK, "--workload", "long"], 2, "choose one of --work and --workload"),
                ([WORK, "--baseline", LIBRARY], 2, "--baseline does not go with --work"),
                ([WORK, "--kernel-us", 1], 2, "--kernel-us needs"),
                ([WORK, "--peers", "first-come"], 2, "runs none of these workloads")]:
            with self.subTest(cause):
                done = run(*BRIEF, "--work", *args)
                self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
                self.assertRegex(done.stderr, cause)


@needs_shared
class Generator(unittest.TestCase):
    def test_it_needs_only_libc_and_what_program_h_asks_for(self):
        with tempfile.NamedTemporaryFile() as library:
            subprocess.run([*shlex.split(os.environ["CC"]), "-shared", "-o", library.name,
                            "-Wl,--whole-archive", BUILD / "bench/.libs/libload.a",
                            "-Wl,--no-whole-archive", "-lm"], check=True)
            wanted = subprocess.check_output(["nm", "-Du", library.name], text=True)
        json_h = Path(os.environ["top_srcdir"], "bench/reports/json.h").read_text()
        self.assertEqual(set(re.findall(r" U ([a-z]\w*)$", wanted, re.M)),
                         {"program", *re.findall(r"(report_\w+)\(", json_h)})


if __name__ == "__main__":
    unittest.main(verbosity=2)

"""The tool notices what goes wrong in the work that it times: see mistakes.c."""
import unittest

from tool import (BRIEF, LIBRARY, SANITIZER, STAND_IN, median, needs_shared, needs_stand_in, report,
                  run, slow_if_sanitized)

ALONE = ["--peers", "none", "--depth", 4]


class WrongResults(unittest.TestCase):
    def caught(self, mistake, workload, cause="wrong result"):
        size = [] if workload in ["empty", "tracked", "long"] else ["--size", "1K"]
        with self.subTest(mistake=mistake, workload=workload):
            done = run(*BRIEF, *ALONE, "--workload", workload, *size, mistake=mistake)
            self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
            self.assertIn(f"{workload}, evgpu on cpu: ", done.stderr)
            self.assertIn(cause, done.stderr)

    def test_no_mistake_passes(self):
        found = report("run", *ALONE, "--workload", "empty,tracked,transfer,upload,download",
                       "--size", "1K", mistake="none")
        self.assertEqual(len(found["results"]), 5)

    def test_one_lost_launch(self):
        self.caught("lost-launch", "empty", "the device counts")
        self.caught("lost-launch", "tracked", "the buffer counts")
        self.caught("lost-launch", "long", "the buffer counts")
        self.caught("lost-launch", "transfer", "word 0")

    def test_one_wrong_byte(self):
        for workload in ["transfer", "upload", "download"]:
            self.caught("one-byte", workload, "word 128")

    def test_download_that_never_came(self):
        self.caught("no-download", "transfer")
        self.caught("no-download", "download")

    def test_wrong_reply(self):
        self.caught("one-byte", "http", "a reply's body")
        self.caught("no-download", "http", "does not match its upload")

    def caught_in_row(self, mistake, row, *args):
        with self.subTest(mistake=mistake, row=row):
            found = report("targets", row, "--shrink", 256, *args, mistake=mistake, status=1)
            self.assertIn("wrong result", found["targets"][0]["reason"])

    @needs_stand_in
    def test_wrong_byte_in_a_big_copy(self):
        self.caught_in_row("one-byte", "big-copy", "--stand-in", STAND_IN)

    @needs_stand_in
    def test_wrong_work_in_the_stand_in_rows(self):
        self.caught_in_row("short-copy", "irregular-list", "--stand-in", STAND_IN)
        self.caught_in_row("lost-launch", "ahead", "--stand-in", STAND_IN)
        self.caught_in_row("lost-launch", "steady-kernels", "--stand-in", STAND_IN)

    @slow_if_sanitized
    def test_short_copies(self):
        self.caught_in_row("short-copy", "frame")
        self.caught_in_row("short-copy", "list")
        self.caught_in_row("short-copy", "file-read")
        self.caught_in_row("short-copy", "file-write")
        self.caught_in_row("lost-launch", "parts")

    def test_failed_chain(self):
        self.caught("failure", "empty", "step")

    def test_crash(self):
        self.caught("crash", "empty", "ended by a signal")

    def test_failed_row_fails_the_command_and_no_other_row(self):
        found = report("targets", "timer", "http", mistake="one-byte", status=1)
        results = {target["row"]: target["result"] for target in found["targets"]}
        self.assertEqual(results["http"], "failed")
        self.assertNotEqual(results["timer"], "failed")


class Honesty(unittest.TestCase):
    """Each submission sleeps for 20 ms, or wastes 100 calls, so these are lower bounds."""

    def test_open_loop_shows_the_queue(self):
        result = report("run", "--peers", "none", "--depth", 1, "--rate", 2000, "--seconds", 0.3,
                        mistake="slow")["results"][0]
        self.assertLess(median(result, "chains_per_second"), 60)
        self.assertGreater(median(result, "unserved"), 400)
        self.assertGreater(median(result, "p99_us"), 200_000)

    def test_stall_is_seen(self):
        result = report("run", *ALONE, "--seconds", 0.1, mistake="slow")["results"][0]
        self.assertGreater(median(result, "stall_worst_us"), 18_000)

    @unittest.skipIf(SANITIZER, "a sanitizer's allocator cannot be counted")
    def test_another_threads_allocations_are_counted(self):
        result = report("run", *ALONE, "--count-calls", mistake="waste")["results"][0]
        self.assertGreaterEqual(median(result, "mallocs"), 100 * median(result, "chains"))

    @needs_shared
    @unittest.skipIf(SANITIZER, "a sanitizer's allocator cannot be counted")
    def test_baseline_is_the_other_library(self):
        ours, other = report("run", *ALONE, "--count-calls", "--baseline", LIBRARY,
                             mistake="waste")["results"]
        self.assertGreaterEqual(median(ours, "mallocs"), 100 * median(ours, "chains"))
        self.assertLess(median(other, "mallocs"), 100 * median(other, "chains"))

    def test_late_chains_are_not_goodput(self):
        args = ["--workload", "long", "--steps", 5, "--kernel-us", 1000, "--seconds", 0.05]
        for result in report("run", *args, "--depth", 2, "--deadline", 4)["results"]:
            self.assertEqual(median(result, "goodput_per_second"), 0)
        for result in report("run", *args, "--depth", 2, "--deadline", 60000)["results"]:
            self.assertGreater(median(result, "goodput_per_second"), 0)
            self.assertLessEqual(median(result, "goodput_per_second"),
                                 median(result, "chains_per_second"))

    def test_another_threads_system_calls_are_counted(self):
        result = report("run", *ALONE, "--count-calls", mistake="waste")["results"][0]
        if result["syscalls_per_chain"] is None:
            self.skipTest("no access to the kernel's tracepoints")
        self.assertGreaterEqual(median(result, "syscalls_per_chain"), 100)


if __name__ == "__main__":
    unittest.main(verbosity=2)

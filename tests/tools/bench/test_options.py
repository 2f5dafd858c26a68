"""A bad command line is refused before anything runs, with a sentence that names the cause."""
import unittest

from tool import BRIEF, has, needs_libuv, run

REFUSED = [
    ("walk", '"walk" is not one of run, sweep, goodput, targets'),
    ("--colour", "unknown option --colour"),
    ("-xy", "unknown option -x"),
    ("--depth", "--depth needs a value"),
    ("--depth 0", "0 is not between 1 and 1000000"),
    ("--depth 1.5", "1.5 is not a whole number"),
    ("--depth 1,,2", '"" is not a number'),
    ("--depth 4x", '"4x" is not a number'),
    ("--depth " + ",".join(["1"] * 33), "at most 32 values"),
    ("--seconds nan", '"nan" is not a number'),
    ("--seconds inf", "inf is not between"),
    ("--rate -5", "-5 is not between"),
    ("--rounds 100", "100 is not between 1 and 99"),
    ("--cpus 100000", "--cpus: 100000 is not between"),
    ("--wait nap", '"nap" is not one of adaptive, sleep, spin'),
    ("--workload heavy", '"heavy" is not one of empty, tracked'),
    ("--workload upload --size 6", "6 is not a multiple of 4"),
    ("--workload upload --size 2G", "2G is not between"),
    ("--workload empty,upload --size 1G --depth 2", "more than the 1 GiB"),
    ("--size 4K", "--size needs a workload that moves data"),
    ("--workload http --rate 100", "no open loop"),
    ("--workload http --depth 1001", "allows 1000"),
    ("--peers nobody", '"nobody" is not one of evgpu'),
    ("--peers echo", "echo runs none of these workloads"),
    ("--peers cuda-poll", "does not run on cpu" if has("CUDA") else "did not find the CUDA"),
    ("--json --markdown", "choose one"),
    ("--svg a.svg", "give --rate, or use sweep"),
    ("--svg a.svg --rate 10 --depth 1,2", "one workload, one size and one depth"),
    ("--p99 5", "run does not take --p99"),
    ("run rate", 'takes only options, not "rate"'),
    ("sweep --rate 5", "sweep does not take --rate"),
    ("sweep --depth 1,2", "one workload, one size and one depth"),
    ("targets --wait spin", "targets does not take --wait"),
    ("--workload upload --size 4KB", "could mean powers of 1000 or of 1024"),
    ("--deadline 5", "only the long and batched workloads have deadlines"),
    ("goodput --workload empty", "only the long and batched workloads have deadlines"),
    ("goodput --depth 1,2", "goodput takes one workload, one size and one depth"),
    ("--steps 5", "--steps needs the long workload"),
    ("--kernel-us 5", "--kernel-us needs the long or the batched workload"),
    ("--peers baseline", "baseline needs --baseline"),
    ("--baseline no/such.so", '"no/such.so" is not the path of a library'),
    ("targets --shrink 0", "0 is not between 1 and 1024"),
    ("targets --list --json", "not JSON"),
    ("targets opencl-load", 'no row called "opencl-load"'),
    ("targets fastest", 'no row called "fastest"'),
]


class Options(unittest.TestCase):
    def refused(self, args, status, cause, **how):
        done = run(*args, **how)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.assertIn(cause, done.stderr)
        self.assertNotIn("[1/", done.stderr)

    def test_bad_options(self):
        for line, cause in REFUSED:
            with self.subTest(line):
                self.refused(line.split(), 2, cause)

    def test_unknown_device(self):
        self.refused(["--device", "abacus"], 1, "abacus")
        self.refused(["targets", "--device", "abacus"], 1, "abacus")
        self.refused([], 1, "abacus", env={"EVGPU_DEVICE": "abacus"})

    def test_stand_in_that_is_not_there(self):
        self.refused(["targets", "--stand-in", "no/such.so"], 1, "no/such.so")

    def test_plot_that_cannot_be_written(self):
        self.refused(["sweep", "--svg", "no/such/folder.svg"], 1, "cannot write no/such/folder.svg")

    def test_help_lists_peers_and_rows(self):
        done = run("--help")
        self.assertEqual(done.returncode, 0)
        for word in ["--rate", "cuda-hostfunc", "round-trip"]:
            self.assertIn(word, done.stdout)

    @needs_libuv
    def test_peers_are_chosen_by_name(self):
        lines = run(*BRIEF, "--depth", 4, "--peers", "libuv").stdout.splitlines()
        self.assertEqual([line.split()[2] for line in lines if line.startswith("empty")],
                         ["evgpu", "libuv"])


if __name__ == "__main__":
    unittest.main(verbosity=2)

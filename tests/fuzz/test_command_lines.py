"""Mutated option values, against a second opinion on which are valid. No run gets as far as doing
any work: each ends in --help, or names an input that does not exist."""
import os
import random
import re
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["top_builddir"])
LONG_RUNS = 10 * int(os.environ.get("EVGPU_TORTURE_PERCENT", 100))
RUNS = max(40, LONG_RUNS if os.environ.get("EVGPU_TORTURE") == "1" else 0)
PIECES = [b"0", b"1", b"64", b"9" * 20, b"4294967296", b"18446744073709551616", b"K", b"M", b"G",
          b"k", b"-", b"+", b" ", b".", b",", b"e9", b"0x", b"f", b"%n", b"\n", b"\xff", b"i", b"B",
          b"iB", b"T"]


def mutated(rng, text):
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(PIECES + [b""] * 8) + text[at + rng.randrange(2):]
    return text


def scaled(least, most):
    def is_valid(text):
        match = re.fullmatch(rb"([0-9]+)([KMG]?)", text)
        power = [b"", b"K", b"M", b"G"].index(match[2]) if match else 0
        return bool(match) and least <= int(match[1]) * 1024 ** power <= most
    return is_valid


def size(least, most, multiple=1):
    def is_valid(text):
        match = re.fullmatch(rb"\s*\+?(?:0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)|"
                             rb"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?))"
                             rb"(?: ?([kmgt])(?:ib?)?| ?b)?", text.lower())
        if not match:
            return False
        value = float.fromhex(match[1].decode()) if match[1] else float(match[2])
        value *= 1024 ** [None, b"k", b"m", b"g", b"t"].index(match[3])
        return least <= value <= most and value % multiple == 0
    return is_valid


def whole(most):
    return lambda text: text.isdigit() and 0 < int(text) <= most


def hexadecimal(digits):
    return lambda text: bool(re.fullmatch(rb"[0-9a-fA-F]{%d}" % digits, text))


def one_of(*words):
    return lambda text: all(word in words for word in text.split(b","))


def numbers(least, most, multiple, kilo):
    def is_valid(text):
        match = re.fullmatch(rb"\s*([-+]?)(?:0x([0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)|"
                             rb"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?))([kKMG]?)", text)
        if not match or match[1] == b"-" or (match[4] and not kilo):
            return False
        value = float.fromhex(match[2].decode()) if match[2] else float(match[3])
        value *= kilo ** [b"", b"K", b"M", b"G"].index(match[4].upper())
        return least <= value <= most and value % multiple == 0
    return lambda text: all(map(is_valid, text.split(b",")))


class CommandLines(unittest.TestCase):
    def fuzz(self, program, options, before=(), after=("--help",), status_if_valid=0):
        if not (BUILD / program).exists():
            self.skipTest(f"{program} was not built")
        rng = random.Random(int(os.environ.get("EVGPU_TORTURE_SEED", 1)))
        for _ in range(RUNS):
            name, sample, is_valid = rng.choice(options)
            value = mutated(rng, sample)
            done = subprocess.run([BUILD / program, *before, name + b"=" + value, *after],
                                  capture_output=True, timeout=600, check=False)
            self.assertEqual(done.returncode, status_if_valid if is_valid(value) else 2,
                             (name, value, done.stderr))
            if not is_valid(value):
                self.assertIn(name, done.stderr)

    def test_thumbnail_server(self):
        self.fuzz("examples/thumbnail-server/thumbnail-server",
                  [(b"--port", b"6553", scaled(0, 65535)),
                   (b"--max-headers", b"16K", size(256, 1 << 20)),
                   (b"--max-memory", b"102G", size(1 << 20, 1 << 40))])

    def test_pipeline(self):
        self.fuzz("examples/pipeline/pipeline",
                  [(b"--key", b"0aF9" * 16, hexadecimal(64)), (b"--iv", b"7" * 32, hexadecimal(32)),
                   (b"--chunk", b"640", size(64, 1 << 28, 64)), (b"--depth", b"6", whole(64))],
                  before=["--device=none", "--key=" + "0" * 64, "--iv=" + "0" * 32],
                  after=["no-such-file"], status_if_valid=1)

    def test_bench(self):
        self.fuzz("bench/evgpu-bench",
                  [(b"--size", b"4K,1.5MiB",
                    lambda text: all(map(size(4, 1 << 30, 4), text.split(b",")))),
                   (b"--depth", b"1,256", numbers(1, 10 ** 6, 1, 0)),
                   (b"--workload", b"empty,http", one_of(b"empty", b"http"))])


if __name__ == "__main__":
    unittest.main(verbosity=2)

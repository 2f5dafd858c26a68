"""The pipeline example, against `openssl enc -chacha20`."""

import array
import fcntl
import os
import pty
import random
import re
import resource
import select
import shutil
import subprocess
import tempfile
import termios
import threading
import time
import tty
from pathlib import Path

from programs import BUILD, PATIENCE, OnDevice, main, on_every_device, run

KEY, IV = random.Random(1).randbytes(32).hex(), random.Random(2).randbytes(16).hex()
PIPELINE = BUILD / "examples/pipeline/pipeline", "--key", KEY, "--iv", IV
CHUNK, DEPTH, MIB = 16384, 3, 1 << 20
SMALL = *PIPELINE, f"--chunk={CHUNK}", f"--depth={DEPTH}"


def noise(size):
    return random.Random(size).randbytes(size)


def openssl(data, iv=IV):
    return subprocess.run(["openssl", "enc", "-chacha20", "-K", KEY, "-iv", iv], input=data,
                          stdout=subprocess.PIPE, check=True).stdout


def unread(pipe):
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


class Case(OnDevice):
    def setUp(self):
        super().setUp()
        if not shutil.which("openssl"):
            self.skipTest("needs openssl")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.input, self.output = self.folder / "input", self.folder / "output"

    def start(self, *command, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(command, env=self.env, bufsize=0, **{**pipes, **options})
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.001)

    def receive(self, pipe, size):
        data = bytearray()
        while len(data) < size:
            self.assertTrue(select.select([pipe], [], [], PATIENCE)[0], "no output")
            piece = pipe.read(size - len(data))
            self.assertTrue(piece, "the output ended early")
            data += piece
        return bytes(data)

    def same(self, actual, expected):
        self.assertTrue(actual == expected, f"{len(actual)} bytes differ from {len(expected)}")

    def refused(self, status, cause, *command, **options):
        result = run(*command, env=self.env, **{"stdin": subprocess.DEVNULL, **options})
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertRegex(result.stderr.decode(), cause)


@on_every_device(Case)
class Pipeline:
    def test_files_match_openssl(self):
        ring = DEPTH * CHUNK
        # Falling, so that each output has to replace a longer one.
        for size in 50 * CHUNK + 7, ring + 1, ring, CHUNK + 1, CHUNK, CHUNK - 1, 65, 1, 0:
            with self.subTest(size=size):
                self.input.write_bytes(noise(size))
                self.assertEqual(self.succeed(*SMALL, self.input, self.output), b"")
                self.same(self.output.read_bytes(), openssl(noise(size)))

    def test_a_file_at_one_end_only(self):
        data = noise(7 * CHUNK + 3)
        self.input.write_bytes(data)
        self.same(self.succeed(*SMALL, self.input), openssl(data))
        self.succeed(*SMALL, "-", self.output, input=data)
        self.same(self.output.read_bytes(), openssl(data))

    def test_pipes_match_openssl(self):
        for size, options in ((0, []), (7 * MIB + 3, []), (9000, ["--chunk=64", "--depth=64"]),
                              (9000, ["--chunk=4k"]), (9000, ["--chunk=1.5KiB"]),
                              (9000, ["--chunk=192", "--depth=1", "-", "-"])):
            with self.subTest(size=size, options=options):
                self.same(self.succeed(*PIPELINE, *options, input=noise(size)),
                          openssl(noise(size)))

    def test_the_counter_carries_as_in_openssl(self):
        iv, data = "f0feffff" + IV[8:], noise(4 * CHUNK)  # it wraps within the second chunk
        self.same(self.succeed(*SMALL, "--iv", iv, input=data), openssl(data, iv))

    def test_short_reads_are_joined(self):
        data, process = noise(3000), self.start(*PIPELINE, "--chunk=1024")
        for start in range(0, len(data), 97):
            process.stdin.write(data[start:start + 97])
            self.until(lambda: unread(process.stdin) == 0)
        self.same(process.communicate(timeout=PATIENCE)[0], openssl(data))
        self.assertEqual(process.returncode, 0)

    def test_a_waiting_read_does_not_hold_up_writes(self):
        data, process = noise(2 * CHUNK), self.start(*SMALL)
        process.stdin.write(data)
        self.same(self.receive(process.stdout, len(data)), openssl(data))

    def test_a_waiting_write_holds_up_reads_only_once_the_ring_is_full(self):
        self.input.write_bytes(noise(10 * MIB))
        with self.input.open("rb", buffering=0) as source:  # shares its position with the child
            process = self.start(*PIPELINE, f"--depth={DEPTH}", stdin=source)
            self.until(lambda: source.tell() >= DEPTH * MIB and unread(process.stdout) > 0)
            self.assertEqual(source.tell(), DEPTH * MIB)
        self.same(process.communicate(timeout=PATIENCE)[0], openssl(noise(10 * MIB)))

    def test_a_write_error_ends_it_while_input_is_awaited(self):
        with open("/dev/full", "wb") as full:
            process = self.start(*SMALL, stdout=full)
        process.stdin.write(noise(2 * CHUNK))
        self.assertEqual(process.wait(PATIENCE), 1)
        self.assertEqual(process.stderr.read(),
                         b"pipeline: standard output: No space left on device\n")

    def test_memory_does_not_grow_with_the_input(self):
        process = self.start(*PIPELINE, "/dev/zero")

        def peak_after(mebibytes):
            for _ in range(mebibytes):
                self.receive(process.stdout, MIB)
            status = Path(f"/proc/{process.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

        warm = peak_after(16)
        self.assertLess(peak_after(48) - warm, 12 * MIB)


class Ends(Case):
    """What does not depend on the device."""

    def test_non_blocking_pipes(self):
        def unblock():
            os.set_blocking(0, False)
            os.set_blocking(1, False)

        data, process = noise(2 * MIB), self.start(*PIPELINE, preexec_fn=unblock)
        self.same(process.communicate(data, PATIENCE)[0], openssl(data))

    def test_files_with_a_false_size_are_read_to_their_end(self):
        for path in filter(Path.exists, map(Path, ["/proc/version",
                                                   "/sys/devices/system/cpu/possible"])):
            self.succeed(*SMALL, path, self.output)
            self.same(self.output.read_bytes(), openssl(path.read_bytes()))

    def test_standard_streams_keep_their_position_in_a_file(self):
        self.input.write_bytes(noise(5 * CHUNK))
        self.output.write_bytes(b"head")
        with self.input.open("rb", buffering=0) as source, self.output.open("ab") as target:
            source.seek(100)
            self.succeed(*SMALL, stdin=source, stdout=target)
        self.same(self.output.read_bytes(), b"head" + openssl(noise(5 * CHUNK)[100:]))

    def test_a_full_output_file_is_named_and_has_no_gap(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (5 * CHUNK + 9, 5 * CHUNK + 9))

        self.input.write_bytes(noise(20 * CHUNK))
        self.refused(1, r"\Apipeline: \S*output: .*File too large.*\n\Z", *SMALL, self.input,
                     self.output, preexec_fn=limit)
        self.same(self.output.read_bytes(), openssl(noise(20 * CHUNK))[:5 * CHUNK])

    def test_an_input_file_that_shrinks_is_named(self):
        data = noise(4 * MIB)
        self.input.write_bytes(data)
        process = self.start(*SMALL, self.input)
        self.until(lambda: unread(process.stdout) > 0)  # the full pipe holds it far from the cut
        os.truncate(self.input, 3 * MIB)
        output, errors = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, 1)
        self.assertRegex(errors.decode(), r"\Apipeline: \S*input: .*\n\Z")
        self.same(output, openssl(data[:3 * MIB]))

    def test_a_reader_that_leaves_is_an_error(self):
        process = self.start(*SMALL, "/dev/zero")
        self.receive(process.stdout, CHUNK)
        process.stdout.close()
        self.assertEqual(process.wait(PATIENCE), 1)
        self.assertEqual(process.stderr.read(), b"pipeline: standard output: Broken pipe\n")

    def test_a_read_error_is_reported(self):
        with self.input.open("wb") as write_only:
            self.refused(1, r"\Apipeline: standard input: Bad file descriptor\n\Z", *SMALL,
                         stdin=write_only)

    def test_a_closed_standard_stream_is_an_error(self):
        self.refused(1, "standard input: Bad file", *SMALL, preexec_fn=lambda: os.close(0))
        self.refused(1, "standard output: Bad file", *SMALL, "/dev/zero",
                     preexec_fn=lambda: os.close(1))

    def test_bad_files_are_named(self):
        self.refused(1, "input: No such file", *SMALL, self.input, self.output)
        self.refused(1, "Is a directory", *SMALL, self.folder, self.output)
        self.assertFalse(self.output.exists())
        self.input.write_bytes(b"precious")
        self.refused(1, "output/x: No such file", *SMALL, self.input, self.output / "x")
        self.output.symlink_to(self.input)
        self.refused(1, "same file", *SMALL, self.input, self.output)
        self.assertEqual(self.input.read_bytes(), b"precious")

    def test_bad_options_are_named(self):
        self.refused(2, "--key needs", PIPELINE[0])
        for option in (f"--key={KEY}0", f"--key=g{KEY[1:]}", "--iv=", "--chunk=0", "--chunk=100",
                       "--chunk=-64", "--chunk=64KB", "--chunk=268435520", "--depth=0",
                       "--depth=65", f"--depth={2**64 + 1}"):
            with self.subTest(option):
                self.refused(2, option.split("=")[0] + " needs", *PIPELINE, option)
        self.refused(2, "--colour", *PIPELINE, "--colour")
        self.refused(2, "more than two", *PIPELINE, "a", "b", "c")
        self.refused(1, '"abacus"', *PIPELINE, "--device=abacus")
        self.assertIn(b"--depth N", self.succeed(PIPELINE[0], "--help"))

    def on_terminal(self, *command, **options):
        """What command writes to a terminal on its standard error."""
        screen, terminal = pty.openpty()
        tty.setraw(terminal)
        shown = bytearray()

        def watch():
            with open(screen, "rb", buffering=0) as stream:
                try:
                    while piece := stream.read(4096):
                        shown.extend(piece)
                except OSError:  # how a terminal says that its other side is closed
                    pass

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            run(*command, env=self.env, stderr=terminal, **options)
        finally:
            os.close(terminal)
            watcher.join()
        return shown.decode()

    def test_a_terminal_gets_one_progress_line(self):
        self.input.write_bytes(noise(3 * MIB))
        shown = self.on_terminal(*PIPELINE, self.input, self.output)
        self.assertRegex(shown, r"\A\r1\.0 MiB \(33%\), [^\n]*"
                                r"\r3\.0 MiB \(100%\), \d+\.\d MiB/s on cpu\x1b\[K\n\Z")

    def test_progress_on_a_pipe_has_no_percentage(self):
        shown = self.on_terminal(*PIPELINE, input=noise(MIB))
        self.assertRegex(shown, r"\r1\.0 MiB, \d+\.\d MiB/s on cpu\x1b\[K\n\Z")

    def test_an_error_gets_a_line_of_its_own(self):
        shown = self.on_terminal(*SMALL, "/dev/zero", "/dev/full")
        self.assertRegex(shown, r"\npipeline: /dev/full: No space left on device\n\Z")


class HostileDriver(Case):
    device = "cuda"

    def test_any_order_of_the_streams_gives_the_same_output(self):
        data = noise(20 * CHUNK + 5)
        for behaviour in "order=late,seed=1", "order=eager", "order=fifo", "depth=4":
            with self.subTest(behaviour):
                self.env["EVGPU_STANDIN"] = f"hardware=1,{behaviour},races=kernels"
                self.same(self.succeed(*SMALL, input=data), openssl(data))

    def test_a_fault_leaves_only_right_output(self):
        self.env["EVGPU_STANDIN"] = "hardware=1,fault_after=10"
        self.input.write_bytes(noise(20 * CHUNK))
        self.refused(1, r"\Apipeline: .*cuda:0.*\n\Z", *SMALL, self.input, self.output)
        output = self.output.read_bytes()
        self.assertIn(len(output), range((10 - DEPTH) * CHUNK, 10 * CHUNK, CHUNK))
        self.same(output, openssl(noise(20 * CHUNK))[:len(output)])

    def test_a_fault_ends_it_while_input_is_awaited(self):
        self.env["EVGPU_STANDIN"] = "hardware=1,fault_after=1"
        process = self.start(*SMALL)
        process.stdin.write(noise(CHUNK))
        self.assertEqual(process.wait(PATIENCE), 1)


if __name__ == "__main__":
    main()

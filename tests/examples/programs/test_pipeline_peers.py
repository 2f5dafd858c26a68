"""Pipelines that feed each other, as docs/peers.md shows them."""

import re
import unittest

from programs import PATIENCE, SANITIZER, configured, main
from test_pipeline import CHUNK, PIPELINE, Case, noise, openssl

CIPHER = *PIPELINE, f"--chunk={CHUNK}"
PLAIN = PIPELINE[0], "--plain", f"--chunk={CHUNK}"


@unittest.skipUnless(configured("UCX"), "built without UCX")
class Peers(Case):
    device = "cuda" if configured("CUDA") else "cpu"

    def listening(self, *command):
        process = self.start(*command, "--from", "127.0.0.1:0")
        said = process.stderr.readline()
        return process, re.fullmatch(rb"pipeline: listening at (.*)\n", said)[1]

    def ends(self, process, status, cause=r"\A\Z"):
        out, error = process.communicate(timeout=PATIENCE)
        self.assertEqual(process.returncode, status, error)
        self.assertRegex(error.decode(), cause)
        return out

    def test_a_file_goes_through_a_device_in_another_process(self):
        for size, depth in [(20 * CHUNK + 7, 2), (3 * CHUNK, 9), (0, 6)][:1 if SANITIZER else 3]:
            self.input.write_bytes(noise(size))
            far, address = self.listening(*CIPHER, f"--depth={depth}", self.output)
            self.succeed(*PLAIN, "--to", address, self.input)
            self.ends(far, 0)
            self.same(self.output.read_bytes(), openssl(noise(size)))

    def test_streams_through_three_on_a_trusted_network(self):
        self.env["PIPELINE_PEER_KEY"] = "a test's key"
        data = noise(3 * CHUNK + 1)
        last, address = self.listening(*PLAIN, "--trusted-network", "--depth=1")
        middle, address = self.listening(*CIPHER, "--trusted-network", "--to", address)
        self.succeed(*PLAIN, "--trusted-network", "--to", address, input=data)
        self.same(self.ends(last, 0), openssl(data))
        self.ends(middle, 0)

    def test_a_sender_that_dies_is_no_end_of_the_input(self):
        far, address = self.listening(*PLAIN)
        near = self.start(*PLAIN, "--to", address)
        near.stdin.write(noise(2 * CHUNK))
        self.same(self.receive(far.stdout, 2 * CHUNK), noise(2 * CHUNK))
        near.kill()
        self.assertEqual(self.ends(far, 1, "has closed the connection"), b"")

    def test_a_failure_at_either_end_fails_the_other(self):
        far, address = self.listening(*PLAIN, "/dev/full")
        with open("/dev/zero") as endless:
            self.refused(1, "a transfer failed", *PLAIN, "--to", address, stdin=endless)
        self.ends(far, 1, "No space left")
        far, address = self.listening(*PLAIN)
        with open(self.output, "w") as unreadable:
            self.refused(1, "standard input", *PLAIN, "--to", address, stdin=unreadable)
        self.ends(far, 1, "a transfer failed")

    def test_mistakes_are_named(self):
        far, address = self.listening(*PLAIN)
        self.refused(1, "same --chunk|a transfer failed", *PLAIN, "--chunk=64", "--to", address)
        self.ends(far, 1, "same --chunk|a transfer failed")
        self.refused(1, "has no port", *PLAIN, "--to", "localhost")
        self.refused(2, "PIPELINE_PEER_KEY", *PLAIN, "--trusted-network")
        self.refused(2, "take the place of a file name", *PLAIN, "--from=127.0.0.1:0", "a", "b")
        self.refused(2, "--plain takes no --key", *CIPHER, "--plain")


if __name__ == "__main__":
    main()

"""The shared server's interface, through app.c: each letter of a query is a chain, which counts,
waits at the gate (g), refuses (r) or is a mistake (x)."""

import os
import signal
import subprocess
import tempfile
import unittest

from harness import BUILD, PATIENCE, Server, ServerTest, request_bytes, wait_until

APP = str(BUILD / "tests/server/app")


class App(ServerTest):
    def start(self, **options):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.gate = folder.name + "/gate"
        os.mkfifo(self.gate)
        self.server = Server("cpu", program=APP, gate=self.gate, workers=2, **options)
        self.addCleanup(self.server.close)
        return self.server

    def send(self, steps, body=b""):
        return self.server.connect().send(request_bytes("POST", f"/steps?{steps}", body))

    def open_gate(self):
        self.addCleanup(os.close, os.open(self.gate, os.O_RDWR))

    def assert_error(self, reply, status, cause):
        self.assertEqual((reply.status, reply.headers["Content-Type"]), (status, "text/x-error"))
        self.assertRegex(reply.body.decode(), rf"\A<{status} .*{cause}.*>\Z")

    def test_the_next_stage_runs_when_all_that_was_awaited_has_ended(self):
        server = self.start()
        client = self.send("g" + "c" * 99)
        server.wait_for("evgpu_chains_ended_total", 99)
        self.assertFalse(client.has_input())
        self.open_gate()
        self.assertEqual(client.reply().body, b"100")
        server.wait_for("app_released_total", 1)

    def test_a_deadline_is_answered_while_an_offload_runs_and_the_request_outlives_it(self):
        server = self.start(deadline_ms=100, hang_ms=1)

        def times_out_in_the_offload():
            """On a busy machine it may time out before that has begun."""
            self.assert_error(self.send("g").reply(), 504, "100 ms")
            wait_until(lambda: server.get("/healthz").status == 503 or
                       not server.metric("app_requests_in_progress"), "its end, or a hang")
            return server.metric("app_requests_in_progress")

        wait_until(times_out_in_the_offload, "an offload to outlast its deadline")
        self.open_gate()
        server.wait_for("app_requests_in_progress", 0)
        self.assertEqual(server.metric("app_released_total"),
                         server.metric("evgpu_chains_ended_total", "timed_out"))

    def test_one_failure_answers_at_once_and_ends_the_rest(self):
        server = self.start()
        self.assert_error(self.send("gr", b"no good").reply(), 422, "no good")
        self.assert_error(self.send("gxc").reply(), 500, "step 1")
        self.assert_error(self.send("").reply(), 500, "no reply")
        self.open_gate()
        server.wait_for("app_released_total", 3)
        self.assertEqual(server.metric("evgpu_chains_ended_total", "cancelled"), 3)
        self.assertEqual(server.metric("app_replies_total", '"422"'), 1)

    def test_every_error_has_the_applications_shape(self):
        server = self.start(max_headers=300)
        self.assert_error(server.get("/"), 404, "/steps, /healthz")
        self.assert_error(server.get("/steps"), 405, "POST")
        self.assert_error(self.send("c", bytes(2049)).reply(), 413, "2048")
        self.assert_error(self.send("c" * 400).reply(), 431, "300")
        for start in ("", "a", "aa"):  # a long cause is cut between characters
            self.assert_error(self.send("r", (start + "€" * 600).encode()).reply(), 422, "€")

    def test_sighup_tours_every_other_loop_once(self):
        for threads in (1, 3):
            server = self.start(threads=threads)
            for count in (1, 2):
                server.signal(signal.SIGHUP)
                server.wait_for("app_tours_total", count, "done")
                server.wait_for("app_tours_total", count * (threads - 1), "visit")
            server.signal(signal.SIGHUP)
            server.stop()

    def test_a_required_option_is_asked_for(self):
        result = subprocess.run([APP], capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual((result.returncode, result.stderr),
                         (2, "app: --gate FIFO is needed: where steps wait\n"))


if __name__ == "__main__":
    unittest.main()

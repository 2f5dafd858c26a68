"""The shared server's interface, through app.c: each letter of a query is a chain, which counts,
waits at the gate (g), refuses (r) or is a mistake (x)."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import unittest

from harness import BUILD, PATIENCE, Server, ServerTest, request_bytes, wait_until

APP = str(BUILD / "tests/examples/server/app")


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
        self.assert_error(server.get("/"), 404, "/steps, /work, /zeros, /healthz")
        self.assert_error(server.get("/steps"), 405, "POST")
        self.assert_error(self.send("c", bytes(2049)).reply(), 413, "2048")
        self.assert_error(self.send("c" * 400).reply(), 431, "300")
        for start in ("", "a", "aa"):  # a long cause is cut between characters
            self.assert_error(self.send("r", (start + "€" * 600).encode()).reply(), 422, "€")

    def work(self, size, gated):
        return self.server.connect().send(request_bytes("POST", f"/work?{size}", b"g" * gated))

    def test_big_work_leaves_workers_for_smaller_work_and_waits_in_line(self):
        server = self.start()
        held = []
        for size, smaller in (30000000, 3000000), (3000000, 300000), (300000, 3000):
            held += [self.work(size, True) for _ in range(5)]
            server.wait_for("evgpu_steps", len(held) // 5 * 2, "running")
            server.wait_for("app_requests_waiting", len(held) // 5 * 3)
            self.assertEqual(self.work(smaller, False).reply().body, b"1")
        leaves = self.work(300000, True)
        server.wait_for("app_requests_waiting", 10)
        leaves.close()
        server.wait_for("app_requests_in_progress", 15)
        self.open_gate()
        self.assertEqual([client.reply().body for client in held], [b"1"] * 15)
        self.assertEqual(server.metric("evgpu_chains_submitted_total"), 15 + 3)

    def test_a_deadline_ends_the_wait_in_line(self):
        server = self.start(deadline_ms=100)
        for client in [self.work(300000, True) for _ in range(4)]:
            self.assert_error(client.reply(), 504, "100 ms")
        server.wait_for("app_requests_waiting", 0)
        self.open_gate()
        server.wait_for("app_released_total", 4)

    def test_a_hang_up_is_seen_behind_whatever_was_sent_after_the_request(self):
        server = self.start(max_body="1M")
        cases = [(size, reset) for size in (10, 100000, 1000000) for reset in (False, True)]
        for count, (size, reset) in enumerate(cases + [(1100000, True)], 1):
            client = self.send("g")
            server.wait_for("evgpu_chains_submitted_total", count)
            client.send(request_bytes("POST", "/steps?c", bytes(size)))
            wait_until(lambda: server.metric("app_buffered_bytes") >= min(size, 1 << 20), "input")
            client.close(reset)
            server.wait_for("app_hang_ups_total", count)
        self.open_gate()
        server.wait_for("app_buffered_bytes", 0)

    def test_a_client_that_closes_only_its_sending_half_gets_its_replies(self):
        server = self.start()
        client = self.send("g").send(request_bytes("POST", "/steps?cc")).get("/zeros?5000000")
        client.send(b"nonsense\r\n").socket.shutdown(socket.SHUT_WR)
        leaves = self.send("g")
        leaves.socket.shutdown(socket.SHUT_WR)
        wait_until(lambda: client.has_input() and leaves.has_input(), "the server to try them")
        leaves.close()
        server.wait_for("app_hang_ups_total", 1)
        self.open_gate()
        self.assertEqual([client.reply().body for _ in range(3)], [b"1", b"2", bytes(5000000)])
        self.assertEqual(client.reply().status, 400)

    def slow_reader(self, size):
        client = self.server.connect(slow_reader=True).get(f"/zeros?{size}")
        client.status = client.head_of_reply()[0]
        return client

    def test_unread_replies_are_bounded_and_stalled_readers_give_way(self):
        server = self.start(max_buffered="10M")
        self.assertEqual(len(server.get("/zeros?20000000").body), 20000000)  # alone, any size goes
        for _ in range(12):
            self.assertIn(self.slow_reader(3000000).status, (200, 503))
            self.assertLessEqual(server.metric("app_reply_bytes"), 10 << 20)
            self.assertEqual(server.get("/zeros?30000").status, 200)
        self.assertGreater(server.metric("app_reply_bytes"), 6000000)
        wait_until(lambda: server.get("/zeros?9000000").status == 200, "room to be made")
        self.assertGreaterEqual(server.metric("app_readers_dropped_total"), 3)

    def test_a_reader_that_keeps_up_is_not_dropped_for_a_newcomer(self):
        server = self.start(max_buffered="1M")
        times = [time.monotonic()]
        reader, got = self.slow_reader(40000000), 0
        while times[-1] < times[0] + 1.2:  # two looks at its pace
            got += len(reader.input.read(100000))
            reply = server.get("/zeros?100000")
            times.append(time.monotonic())
            if times[-1] - times[-2] > 0.25:
                self.skipTest("the machine is too busy for this reader to keep up")
            self.assert_error(reply, 503, "replies are unread")
            time.sleep(0.005)
        self.assertEqual(len(reader.input.read(40000000 - got)), 40000000 - got)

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

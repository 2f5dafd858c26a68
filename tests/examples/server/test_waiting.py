"""Deadlines, hang-ups, overload and the drain. The gate is a large request that the paused stand-in
keeps, with most of the pool, so that the next large one has to wait."""

import signal
import unittest

import pictures
from harness import NEVER, ServerTest, on_every_device, request_bytes, wait_until
from pictures import SMALL, encode, noise

LARGE = encode(noise(800, 800), quality=40, subsampling=0)
WHOLE = "width=800&quality=100"


class Waiting(ServerTest):
    device = "cuda"

    def start_gated(self, **options):
        server = self.start(max_memory="10M", standin="pause=kernel", **options)
        self.gate = server.connect().post(LARGE, WHOLE)
        wait_until(lambda: server.metric("evgpu_pool_used_bytes"), "the gate to get its memory")
        return server

    def enqueue(self, server, count):
        clients = []
        for place in range(1, count + 1):
            clients.append(server.connect().post(LARGE, WHOLE))
            server.wait_for("evgpu_room_waiters", place)
        return clients

    def test_overload_gets_503_and_those_admitted_are_served(self):
        server = self.start_gated(max_requests=3)
        waiting = self.enqueue(server, 2)
        for _ in range(10):
            self.assert_refused(server.post(SMALL), 503, "in progress; the limit is 3")
        self.assertEqual(server.metric("thumbnail_buffered_bytes"), 3 * len(LARGE))
        server.control("pause=none")
        expected = self.gate.reply().body
        pictures.check(expected, LARGE, (800, 800))
        self.assertEqual(waiting[0].reply().body, expected)
        self.assertEqual(waiting[1].reply().body, expected)
        self.assertEqual(server.post(SMALL).status, 200)
        self.assertLessEqual(server.metric("evgpu_pool_peak_bytes", "host"), 10 << 20)

    def test_deadlines_and_hang_ups_end_the_wait(self):
        server = self.start_gated()
        self.assert_refused(server.post(LARGE, WHOLE + "&deadline_ms=20"), 504, "of 20 ms")
        closes, resets, stays = self.enqueue(server, 3)
        closes.close()
        resets.close(reset=True)
        server.wait_for("thumbnail_requests_in_progress", 2)
        self.assertEqual(server.metric("thumbnail_hang_ups_total"), 2)
        server.control("pause=none")
        self.assertEqual(self.gate.reply().status, 200)
        self.gate.close()
        self.assertEqual(stays.reply().status, 200)
        stays.close()
        server.wait_until_empty()
        self.assertEqual(server.metric("evgpu_launches_total"), 2 * 2)

    def test_sigterm_fails_health_then_finishes_what_was_accepted(self):
        server = self.start_gated(grace_ms=NEVER)
        request = request_bytes("POST", "/thumbnail", SMALL)
        idle, sending = server.connect(), server.connect().send(request[:-1])
        self.assertEqual(server.get("/healthz").body, b"ok\n")
        server.signal()
        wait_until(lambda: server.get("/healthz").headers["Connection"] == "close", "the grace")
        self.assert_refused(server.get("/healthz"), 503, "stopping")
        self.assertEqual(server.post(b"text").status, 415)
        waiting, = self.enqueue(server, 1)

        server.signal(signal.SIGINT)
        wait_until(lambda: not server.is_listening(), "the drain")
        self.assertEqual(idle.input.read(), b"")
        server.control("pause=none")
        self.assertEqual(self.gate.reply().body, waiting.reply().body)
        self.assertEqual(sending.send(request[-1:]).reply().status, 200)
        server.expect_exit(0)

    def test_the_drain_has_a_time_limit(self):
        server = self.start_gated(drain_ms=50)
        server.connect().send(b"POST /thumb")
        self.enqueue(server, 1)
        server.signal()
        server.expect_exit(4)
        self.assertIn("the drain was cut short", server.log())


@on_every_device
class SlowReaders(ServerTest):
    def test_an_unread_reply_holds_only_its_own_size_and_outlasts_the_drain(self):
        server = self.start(max_memory="10M")
        slow = server.connect(slow_reader=True).post(LARGE, WHOLE)
        wait_until(slow.has_input, "the large reply to start")
        server.wait_for("evgpu_pool_used_bytes", 0)
        expected = server.post(LARGE, WHOLE).body
        self.assertTrue(0 < server.metric("thumbnail_reply_bytes") < len(expected))
        server.signal()
        wait_until(lambda: not server.is_listening(), "the drain")
        self.assertEqual(slow.reply().body, expected)
        server.expect_exit(0)

    def test_a_client_that_never_reads_is_dropped(self):
        server = self.start(transfer_ms=300)

        def starts_a_reply():
            """On a busy machine the request may be what takes too long."""
            client = server.connect(slow_reader=True).post(LARGE, WHOLE)
            self.status, self.headers = client.head_of_reply()
            return self.status != 408

        wait_until(starts_a_reply, "the large reply to start")
        self.assertEqual(self.status, 200)
        for refused in server.clients[:-1]:
            refused.close()
        server.wait_until_empty()
        self.assertLess(len(server.clients[-1].input.read()), int(self.headers["Content-Length"]))


if __name__ == "__main__":
    unittest.main()

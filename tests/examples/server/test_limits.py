"""Connections, buffered bytes and time are bounded, whatever clients do."""

import os
import resource
import unittest
from pathlib import Path

from harness import ServerTest, on_every_device, request_bytes, wait_until
from pictures import SMALL

SPARE_CONNECTIONS = 64


@on_every_device
class Limits(ServerTest):
    def test_connections_past_the_limit_get_503_or_wait(self):
        server = self.start(max_connections=2)

        def descriptors():
            return len(os.listdir(f"/proc/{server.process.pid}/fd"))

        first, second = server.connect(), server.connect()
        self.assertEqual(second.get("/healthz").reply().status, 200)
        before = descriptors()
        extras = [server.connect().post(SMALL) for _ in range(SPARE_CONNECTIONS + 20)]
        for client in extras[:SPARE_CONNECTIONS]:
            self.assert_refused(client.reply(), 503, "too many connections; the limit is 2")
        self.assertEqual(second.get("/healthz").reply().status, 200)
        self.assertLessEqual(descriptors(), before + SPARE_CONNECTIONS)
        for client in extras[:SPARE_CONNECTIONS]:
            client.close()
        for client in extras[SPARE_CONNECTIONS:]:
            self.assert_refused(client.reply(), 503, "too many connections")
        self.assertEqual(first.post(SMALL).reply().status, 200)
        first.close()
        wait_until(lambda: server.post(SMALL).status == 200, "the freed place to be given away")

    def test_buffered_bodies_are_bounded_and_health_still_answers(self):
        server = self.start(max_body="1M", max_buffered="2M")
        request = request_bytes("POST", "/thumbnail", SMALL.ljust(1000000))
        slow = [server.connect().send(request[:-1]) for _ in range(2)]
        server.wait_for("thumbnail_buffered_bytes", 2 * (len(request) - 1))
        self.assert_refused(server.connect().send(request).reply(), 503, "limit is 2097152")
        self.assertLess(server.metric("thumbnail_buffered_bytes"), 2 * len(request) + 100)
        self.assertEqual(server.get("/healthz").status, 200)
        self.assertEqual(slow[0].send(request[-1:]).reply().status, 200)
        slow[1].close(reset=True)
        server.wait_for("thumbnail_buffered_bytes", 0)
        self.assertEqual(server.connect().send(request).reply().status, 200)

    def test_idle_connections_are_closed_but_not_those_that_are_sending(self):
        server = self.start(idle_ms=50)
        request = request_bytes("POST", "/thumbnail", SMALL)
        sending = None

        def outlives_a_silent_connection():
            """Tries again if this process stalled between its connect and its send."""
            nonlocal sending
            sending = server.connect().send(request[:10])
            self.assertEqual(server.connect().input.read(), b"")
            try:
                return sending.send(request[10:]).reply().status == 200
            except ConnectionError:
                return False

        wait_until(outlives_a_silent_connection, "a slow request to be served")
        self.assertEqual(sending.input.read(), b"")

    def test_a_request_that_trickles_in_gets_408(self):
        server = self.start(transfer_ms=50)
        client = server.connect().send(b"POST /thumbnail HTTP/1.1\r\nContent-Length: 99999\r\n\r\n")
        wait_until(lambda: client.send(b"x").has_input(), "a reply while bytes keep coming")
        self.assert_refused(client.reply(), 408, "the limit is 50")


class Descriptors(ServerTest):
    def test_without_any_it_waits_and_then_accepts_again(self):
        server = self.start()
        pid, kept = server.process.pid, server.connect()
        self.assertEqual(kept.get("/healthz").reply().status, 200)
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        waiting = server.connect().get("/healthz")
        wait_until(lambda: "Too many open files" in server.log(), "the warning")

        def loops_sleep():
            """A thread that spins is always running."""
            return all(task.read_text().split(") ")[1][0] == "S"
                       for task in Path(f"/proc/{pid}/task").glob("*/stat"))

        wait_until(loops_sleep, "the server to sleep")
        self.assertEqual(kept.get("/healthz").reply().status, 200)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(waiting.reply().status, 200)
        self.assertLessEqual(server.log().count("\n"), 3)


if __name__ == "__main__":
    unittest.main()

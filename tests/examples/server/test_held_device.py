"""The server on a GPU that is slow, hung or faulty: the stand-in driver, paused or faulted
through its control pipe."""

import unittest

import pictures
from harness import NEVER, ServerTest, wait_until
from pictures import SMALL

QUERY = "width=48&quality=100"


class HeldDevice(ServerTest):
    device = "cuda"

    def hold(self, server, stage, query=QUERY):
        """Returns a client whose request is decoded, and stuck in the device at this stage."""
        server.control(f"pause={stage}")
        client = server.connect().post(SMALL, query)
        # Of six steps, only the encoding is then still in the library.
        wait_until(lambda: server.metric("evgpu_pool_used_bytes") > 0 and
                   server.metric("evgpu_steps", "waiting") == 1, f"the {stage} to be handed over")
        return client

    def assert_thumbnail(self, reply):
        self.assertEqual(reply.status, 200, reply.body[:200])
        pictures.check(reply.body, SMALL, (48, 32))

    def test_pings_are_answered_while_a_request_is_gated(self):
        server = self.start()
        gated, pinger = self.hold(server, "kernel"), server.connect()
        for _ in range(50):
            self.assertEqual(pinger.get("/healthz").reply().status, 200)
        self.assert_refused(server.post(b"text"), 415, "not a JPEG")
        self.assertFalse(gated.has_input())
        server.control("pause=none")
        self.assert_thumbnail(gated.reply())

    def test_pings_are_answered_while_every_driver_call_blocks(self):
        server = self.start()
        server.control("hold=all")
        gated = server.connect().post(SMALL, QUERY)
        self.assert_refused(server.post(SMALL, "deadline_ms=50"), 504, "deadline")
        self.assertEqual(server.get("/healthz").status, 200)
        self.assertFalse(gated.has_input())
        server.control("hold=none")
        self.assert_thumbnail(gated.reply())

    def test_a_hang_up_at_each_stage_cancels_once_and_frees_nothing_early(self):
        server = self.start(standin="races=kernels")
        cases = [(stage, reset) for stage in ("upload", "kernel", "download") for reset in (0, 1)]
        for count, (stage, reset) in enumerate(cases, 1):
            with self.subTest(stage=stage, reset=reset):
                self.hold(server, stage).close(reset)
                server.wait_for("thumbnail_requests_in_progress", 0)
                self.assertEqual(server.metric("evgpu_chains_ended_total", "cancelled"), count)
                server.control("pause=none")
                self.assert_thumbnail(server.post(SMALL, QUERY))
                server.wait_until_empty()
        self.assertEqual(server.metric("evgpu_chains_ended_total"),
                         server.metric("evgpu_chains_submitted_total"))

    def test_work_for_fifty_clients_that_left_never_runs(self):
        server = self.start(compute_streams=1, stream_depth=2, standin="pause=kernel")
        clients = [server.connect().post(SMALL) for _ in range(50)]
        server.wait_for("evgpu_chains_submitted_total", 2 * 50)
        wait_until(lambda: server.metric("evgpu_steps", "waiting") <= 50 * 5, "all to be decoding")
        for client in clients:
            client.close()
        server.wait_for("evgpu_chains_ended_total", 50, "cancelled")
        server.control("pause=none")
        server.wait_until_empty()
        server.stop()
        self.assertLessEqual(server.driver_counts()["kernels_run"], 2)

    def test_a_hung_device_gives_504_in_bounded_memory(self):
        server = self.start(max_memory="1M", deadline_ms=20, standin="pause=kernel")

        def fills_the_pool():
            for client in [server.connect().post(SMALL) for _ in range(20)]:
                with client:
                    self.assert_refused(client.reply(), 504, "the deadline of 20 ms")
            return server.metric("evgpu_pool_used_bytes", 'pool="device"') > 900000

        wait_until(fills_the_pool, "the device to hold all the memory")
        self.assert_refused(server.post(SMALL), 504, "the deadline of 20 ms")
        self.assertLessEqual(server.metric("evgpu_pool_peak_bytes", 'pool="device"'), 1 << 20)
        server.wait_for("thumbnail_buffered_bytes", 0)
        server.control("pause=none")
        server.wait_until_empty()

    def test_health_fails_while_the_device_hangs_and_passes_afterwards(self):
        server = self.start(deadline_ms=200, hang_ms=1, threads=2)
        for hang, cure in [("pause=kernel", "pause=none"), ("hold=all", "hold=none")]:
            server.control(hang)
            self.assert_refused(server.post(SMALL), 504, "deadline")
            wait_until(lambda: server.post(SMALL) and server.get("/healthz").status != 200, hang)
            self.assert_refused(server.get("/healthz"), 503, "the device has hung")
            wait_until(lambda: server.metric("evgpu_device_hung") > 0, "the gauge")
            server.control(cure)
            server.wait_for("evgpu_device_hung", 0)
            wait_until(lambda: server.get("/healthz").status == 200, "the recovery")
        server.wait_for("evgpu_chains_held", 0)
        self.assertIn("the device has hung", server.log())
        self.assertIn("the device works again", server.log())

    def test_a_hang_is_found_while_other_chains_still_end(self):
        server = self.start(deadline_ms=300, hang_ms=1, standin="pause=kernel")

        def hung():
            server.post(SMALL, "deadline_ms=50")
            server.post(b"text")
            return server.get("/healthz").status == 503

        wait_until(hung, "a hang")
        server.control("pause=none")
        server.wait_until_empty()
        self.assertEqual(server.metric("evgpu_chains_ended_total"),
                         server.metric("evgpu_chains_submitted_total"))

    def test_a_refused_launch_fails_one_request_only(self):
        server = self.start()
        server.control("fail_on=cuLaunchKernel,fail_with=701,fail_at=1")
        self.assert_refused(server.post(SMALL), 500, "shrink_rows")
        self.assertEqual(server.get("/healthz").status, 200)
        self.assert_thumbnail(server.post(SMALL, QUERY))

    def test_a_lost_device_fails_health_and_refuses_at_once(self):
        server = self.start(grace_ms=NEVER)
        pending = self.hold(server, "kernel")
        server.control("fault=0")
        self.assert_refused(pending.reply(), 503, "the device is lost")
        self.assert_refused(server.get("/healthz"), 503, "the device is lost")
        self.assert_refused(server.post(SMALL), 503, "the device is lost")
        self.assertEqual(server.metric("evgpu_device_lost"), 1)
        wait_until(lambda: server.get("/healthz").headers["Connection"] == "close", "the grace")
        server.signal()
        server.expect_exit(3)
        self.assertEqual(server.log().count("the device is lost"), 1)

    def test_all_threads_drain_and_exit_by_themselves_after_a_loss(self):
        server = self.start(threads=2, standin="pause=kernel")
        clients = [server.connect().post(SMALL) for _ in range(16)]
        server.wait_for("thumbnail_requests_in_progress", 16)
        server.control("fault=0")
        for client in clients:
            self.assert_refused(client.reply(), 503, "the device is lost")
        server.expect_exit(3)

    def test_a_loss_is_seen_when_the_driver_wakes_nobody(self):
        server = self.start(drain_ms=100)
        pending = self.hold(server, "kernel")
        server.control("wake=0,fault=0")
        self.assert_refused(pending.reply(), 503, "the device is lost")
        server.expect_exit(3)

    def test_sigterm_waits_for_a_slow_device(self):
        server = self.start()
        pending = self.hold(server, "kernel")
        server.signal()
        wait_until(lambda: not server.is_listening(), "the drain")
        server.control("pause=none")
        self.assert_thumbnail(pending.reply())
        server.expect_exit(0)

    def test_sigterm_does_not_wait_for_a_hung_device(self):
        server = self.start(drain_ms=50)
        pending = self.hold(server, "kernel")
        server.signal()
        self.assert_refused(pending.reply(), 503, "the server stopped")
        server.expect_exit(4)
        self.assertIn("the device is still busy", server.log())


if __name__ == "__main__":
    unittest.main()

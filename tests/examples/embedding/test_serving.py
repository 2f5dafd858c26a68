"""Reloads under load, shared weights, deadlines and hang-ups. The stand-in driver is paused to
hold a batch in the device."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import demo
import harness
import tiny_model
from serving import PROGRAM, EmbeddingTest, request, vectors_of

SMALL = dict(hidden=8, heads=1, inner=8, layers=1)
RELOADS = 40 if os.environ.get("EVGPU_TORTURE") == "1" else 3


def reload(server):
    done = server.log().count("reloaded")
    server.signal(signal.SIGHUP)
    harness.wait_until(lambda: server.log().count("reloaded") > done, "the reload")


class Reloads(EmbeddingTest):
    def test_no_request_fails_or_mixes_models_while_four_loops_reload(self):
        model, texts, stop = self.new_folder(), ["the fox", "hello"], threading.Event()
        shapes = [SMALL | dict(seed=seed, hidden=8 + seed % 3) for seed in range(RELOADS + 1)]
        expected = [tiny_model.write(model, **shape).vectors(texts) for shape in shapes[::-1]][::-1]
        server = self.start(model, threads=4, batch_tokens=8)
        written, served, answers = 0, 0, []

        def keep_asking():
            while not stop.is_set():
                oldest, got = served, server.embed(texts)
                answers.append(got)
                self.assertTrue(any(got.shape == each.shape and abs(got - each).max() < 1e-5
                                    for each in expected[oldest:written + 1]))

        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(keep_asking) for _ in range(3)]
            try:
                for written in range(1, RELOADS + 1):
                    tiny_model.write(model, **shapes[written])
                    reload(server)
                    served, enough = written, len(answers) + 4
                    harness.wait_until(lambda: len(answers) >= enough or
                                       any(client.done() for client in clients), "more replies")
            finally:
                stop.set()
            for client in clients:
                client.result()
        server.wait_for("embedding_loads_total", 4 * (RELOADS + 1), "loaded")

    def test_loops_share_one_copy_of_the_weights_and_a_reload_frees_the_last(self):
        model = self.new_folder()
        size = sum(tensor.nbytes for tensor in
                   tiny_model.write(model, hidden=128, inner=512, layers=2).tensors.values())
        server = self.start(model, threads=2, batch_tokens=8)

        def used(thread):
            return server.metric("evgpu_pool_used_bytes", f'thread="{thread}",pool="device"')
        for loads in 2, 4:
            server.wait_for("embedding_loads_total", loads)
            server.wait_for("evgpu_moved_bytes_total", size * loads // 2, "upload")
            harness.wait_until(lambda: size <= used(0) - used(1) < 1.1 * size, "one copy")
            reload(server)

    def test_a_stop_during_reloads_is_clean(self):
        model = self.new_folder()
        tiny_model.write(model, **SMALL)
        server = self.start(model, threads=2)
        for _ in range(3):
            server.signal(signal.SIGHUP)
            self.assertEqual(server.get("/healthz").status, 200)
        server.stop()
        self.assertNotIn("keeping", server.log())


class ReloadsOnTheStandIn(Reloads):
    device = "cuda"


class HeldDevice(EmbeddingTest):
    device = "cuda"

    def setUp(self):
        self.model = self.new_folder()
        self.reference = tiny_model.write(self.model, **SMALL)

    def fill_slots(self, server):
        """Returns two clients, whose batches are stuck in the device."""
        server.embed("a")
        server.control("pause=kernel")
        clients = []
        for text in "bc":
            clients.append(server.connect().send(request(text)))
            server.wait_for("embedding_batches_total", 1 + len(clients))
        return clients

    def test_clients_that_wait_share_a_batch_without_those_that_left(self):
        server = self.start(self.model)
        alone = server.embed("fox").tobytes()
        server.control("pause=kernel")
        held = []
        for count, text in enumerate("bc", 2):
            held.append(server.connect().send(request(text)))
            server.wait_for("embedding_batches_total", count)
        texts = ["hello " * 20, "fox", "gone", "the", "gone too"]
        waiting = [server.connect().send(request(text)) for text in texts]
        server.wait_for("embedding_texts_waiting", 5)
        for client in held[0], waiting[2], waiting[4]:
            client.close()
        server.wait_for("embedding_requests_in_progress", 4)
        server.control("pause=none")
        got = [vectors_of(client.reply()) for client in (held[1], *waiting[:2], waiting[3])]
        for vector, text in zip(got, ("c", texts[0], "fox", "the")):
            self.assert_close(vector, self.reference.vectors([text]))
        self.assertEqual(got[2].tobytes(), alone)
        self.assertEqual([server.metric(f"embedding_{name}_total")
                          for name in ("batches", "texts", "hang_ups")], [4, 6, 3])
        server.stop()
        counts = server.driver_counts()
        self.assertEqual(counts["cuGraphLaunch"], 2)  # and each slot's first run was not captured

    def test_deadlines_are_met_and_a_hang_is_reported(self):
        server = self.start(self.model, deadline_ms=100, hang_ms=100)
        server.control("pause=kernel")
        for _ in range(3):  # the last never gets a slot
            self.assert_refused(server.ask("a"), 504, "deadline of 100 ms")
        harness.wait_until(lambda: server.get("/healthz").status == 503, "the hang to be seen")
        server.wait_for("embedding_requests_in_progress", 0)
        self.assertEqual(server.metric("embedding_texts_waiting"), 0)
        server.control("pause=none")
        harness.wait_until(lambda: server.get("/healthz").status == 200, "the device to recover")

    def test_a_long_list_lets_others_in_and_keeps_its_model_through_a_reload(self):
        server = self.start(self.model, batch_tokens=8, max_requests=2)
        server.control("pause=kernel")
        long = server.connect().send(request(["a"] * 12))
        server.wait_for("embedding_batches_total", 2)
        self.assertEqual(server.metric("embedding_texts_waiting"), 2)
        short = server.connect().send(request("b"))
        server.wait_for("embedding_texts_waiting", 3)
        self.assert_refused(server.ask("c"), 503, "too many requests")
        newer = tiny_model.write(self.model, seed=2, **SMALL)
        server.signal(signal.SIGHUP)
        server.control("pause=none")
        self.assert_close(vectors_of(short.reply()), self.reference.vectors(["b"]))
        self.assert_close(vectors_of(long.reply()), self.reference.vectors(["a"] * 12))
        server.wait_for("embedding_loads_total", 2, "loaded")
        self.assert_close(server.embed("a"), newer.vectors(["a"]))

    def test_lists_end_one_by_one_and_short_requests_pass_them(self):
        server = self.start(self.model, batch_tokens=8)
        server.control("pause=kernel")
        lists = []
        for count in range(1, 7):
            lists.append(server.connect().send(request(["a"] * 24)))
            server.wait_for("embedding_requests_waiting", count)
        self.assertEqual(server.metric("embedding_texts_waiting"), 2)  # and two in the device
        lists.pop().close()
        server.wait_for("embedding_requests_in_progress", 5)
        one, two = (server.connect().send(request(texts)) for texts in ("b", ["c", "d"]))
        server.wait_for("embedding_requests_in_progress", 7)
        with select.epoll() as replies:  # it lists sockets in the order that they became ready
            for client in *lists[::-1], two, one:
                replies.register(client.socket, select.EPOLLIN)
            server.control("pause=none")
            server.wait_for("embedding_requests_in_progress", 0)
            order = [fd for fd, _ in replies.poll()]
        self.assertEqual(set(order[:2]), {one.socket.fileno(), two.socket.fileno()})
        self.assertEqual(order[2:], [client.socket.fileno() for client in lists])
        self.assert_close(vectors_of(two.reply()), self.reference.vectors(["c", "d"]))
        self.assertEqual(server.metric("embedding_texts_total"), 5 * 24 + 3)

    def test_a_slow_load_is_no_hang_but_a_hang_during_one_is_found(self):
        server = self.start(self.model, deadline_ms=1, hang_ms=1)
        submitted = server.metric("evgpu_chains_submitted_total")
        server.control("pause=upload")
        server.signal(signal.SIGHUP)
        server.wait_for("evgpu_chains_submitted_total", submitted + 2)
        end = time.monotonic() + 0.8  # three looks
        while time.monotonic() < end:
            self.assertEqual(server.get("/healthz").status, 200)
            time.sleep(0.02)
        harness.wait_until(lambda: server.ask("a") and server.get("/healthz").status == 503,
                           "a hang")
        server.control("pause=none")
        server.wait_for("embedding_loads_total", 2, "loaded")

    def test_weights_that_change_while_they_are_read_are_not_served(self):
        server = self.start(self.model)
        submitted = server.metric("evgpu_chains_submitted_total")
        server.control("pause=upload")
        server.signal(signal.SIGHUP)
        server.wait_for("evgpu_chains_submitted_total", submitted + 2)
        os.utime(self.model / "model.safetensors", (1, 1))
        server.control("pause=none")
        server.wait_for("embedding_loads_total", 1, "failed")
        self.assertIn("model.safetensors: the file changed while it was being read", server.log())

    def test_a_batch_that_the_driver_refuses_fails_alone(self):
        server = self.start(self.model)
        server.embed("a")  # which launches no graph yet
        for call in "cuMemcpyHtoDAsync", "cuGraphLaunch", "cuMemcpyDtoHAsync":
            server.control(f"fail_on={call},fail_with=1,fail_at=1")
            self.assert_refused(server.ask("a"), 500, "INVALID_VALUE")
            self.assert_close(server.embed("a"), self.reference.vectors(["a"]))

    def test_a_fault_answers_everyone_and_ends_the_server(self):
        server = self.start(self.model)
        clients = self.fill_slots(server) + [server.connect().send(request("d"))]
        server.wait_for("embedding_texts_waiting", 1)
        server.control("fault=all")
        for client in clients:
            self.assert_refused(client.reply(), 503, "the device is lost")
            client.close()
        server.expect_exit(3)


class Unread(EmbeddingTest):
    def test_a_list_counts_at_its_size_and_is_stopped_when_it_has_no_room(self):
        model = self.new_folder()
        tiny_model.write(model, hidden=128, heads=1, inner=8, layers=1)
        server = self.start(model, batch_tokens=512, max_body="1M", max_buffered="1M")
        slow = server.connect(slow_reader=True).send(request([""] * 2048))
        size = int(slow.head_of_reply()[1]["Content-Length"])
        self.assertTrue(size / 2 < server.metric("embedding_reply_bytes") < size)
        self.assertEqual(server.ask("a").status, 200)
        texts, reply = server.metric("embedding_texts_total"), server.ask([""] * 2048)
        if reply.status == 200:  # on a busy machine
            self.assertEqual(server.metric("embedding_readers_dropped_total"), 1)
        else:
            self.assert_refused(reply, 503, "replies are unread")
            self.assertLess(server.metric("embedding_texts_total"), texts + 1024)
        slow.close()
        server.wait_for("embedding_reply_bytes", 0)


class Demo(EmbeddingTest):
    def test_it_pairs_the_sentences_and_gives_a_rate(self):
        model = self.new_folder()
        tiny_model.write(model, **SMALL)
        output = subprocess.run(
            [sys.executable, demo.__file__, f"--server={PROGRAM}", f"--cache={model}",
             f"--model={model}", "--seconds=0.1", "Café", "the fox", "CAFE"], check=True, text=True,
            env=harness.environment("cpu"), stdout=subprocess.PIPE, timeout=harness.PATIENCE).stdout
        self.assertIn("\n  Café\n     1.00  CAFE\n", output)
        self.assertRegex(output, r"\d+ requests a second")


if __name__ == "__main__":
    unittest.main()

"""Steps ahead, hang-ups, slow readers, a full cache and failures. The stand-in driver is paused to
hold steps in the device."""

import itertools
import signal
import unittest

import harness
from chatting import SMALLEST, ChatTest, events, pieces_of, request, text_of
from tiny_llama import user

PAGE_BYTES = 2 * 16 * 16 * 4
NAME = "n" * 1024  # which each event repeats, so that few fill the socket


class Serving(ChatTest):
    def setUp(self):
        self.write(max_position_embeddings=8192, **SMALLEST)

    def stall_a_reader(self, server):
        client = server.connect(slow_reader=True)
        client.send(request("slow", 300, stream=True, model=NAME))
        server.wait_for("chat_streams_paused", 1)
        server.wait_for("evgpu_chains_held", 0)
        return client


class Sharing(Serving):
    def test_a_slow_reader_is_paused_and_holds_up_nobody(self):
        server = self.start(batch_tokens=1)  # so it would have the one place in the batch
        slow = self.stall_a_reader(server)
        self.assertEqual(text_of(server.ask("quick", 20)), self.expected("quick", 20))
        self.assertLess(server.metric("chat_tokens_total", "answer"), 20 + 200)
        self.assertEqual("".join(pieces_of(events(slow))), self.expected("slow", 300))
        self.assertEqual(server.metric("chat_evictions_total"), 0)
        server.wait_until_empty()

    def test_a_slow_reader_gives_up_its_pages_and_still_gets_its_text(self):
        server = self.start(cache=21 * PAGE_BYTES)
        slow = self.stall_a_reader(server)
        self.assertEqual(text_of(server.ask("x" * 300, 9)), self.expected("x" * 300, 9))
        self.assertGreater(server.metric("chat_evictions_total"), 0)
        self.assertEqual("".join(pieces_of(events(slow))), self.expected("slow", 300))
        server.wait_until_empty()

    def test_a_full_cache_queues_or_refuses_and_gives_no_wrong_text(self):
        server = self.start(cache=7 * PAGE_BYTES, batch_tokens=6)
        cases = [(f"{i} " * (i % 5), 70 - 6 * i) for i in range(9)]
        server.signal(signal.SIGSTOP)  # so that they all arrive together
        clients = [server.connect().send(request(*case)) for case in cases]
        server.signal(signal.SIGCONT)
        self.assert_refused(server.ask("x" * 112, 1), 400, "is 112 tokens with this --cache")
        self.assertEqual([text_of(client.reply()) for client in clients],
                         [self.expected(*case) for case in cases])
        self.assertGreater(server.metric("chat_evictions_total"), 0)
        server.wait_until_empty()


class SharingOnTheStandIn(Sharing):
    device = "cuda"


class Readers(Serving):
    def test_one_that_stays_behind_is_dropped(self):
        server = self.start(transfer_ms=200)
        server.connect(slow_reader=True).send(request("slow", 300, stream=True, model=NAME))
        server.wait_for("chat_readers_dropped_total", 1)
        server.wait_until_empty()

    def test_one_that_leaves_while_it_is_behind_frees_its_pages(self):
        server = self.start()
        self.stall_a_reader(server).close()
        server.wait_for("chat_hang_ups_total", 1)
        server.wait_until_empty()


class HeldDevice(Serving):
    device = "cuda"

    def hold(self, server, *requests):
        """Returns their clients, once the first has two steps stuck in the device."""
        steps = server.metric("chat_steps_total")
        server.control("pause=kernel")
        clients = []
        for count, each in enumerate(requests, 1):
            clients.append(server.connect().send(each))
            server.wait_for("chat_requests_in_progress", count)
            server.wait_for("chat_steps_total", steps + 2)
        return clients

    def test_the_next_step_is_queued_before_the_last_one_s_token_has_arrived(self):
        server = self.start(batch_tokens=32)
        client, = self.hold(server, request("Hi", 30))
        prompt = len(self.reference.prompt(user("Hi")))
        self.assertEqual([server.metric("chat_rows_total"), server.metric("chat_steps_ahead_total"),
                          server.metric("chat_tokens_total", "answer")], [prompt + 1, 1, 0])
        server.control("pause=none")
        self.assertEqual(text_of(client.reply()), self.expected("Hi", 30))
        server.stop()
        counts = server.driver_counts()  # each of the three graphs runs once uncaptured
        self.assertEqual(counts["cuGraphLaunch"], 2 * 30 - 3)

    def test_a_long_prompt_goes_in_chunks_beside_an_answer(self):
        server = self.start(batch_tokens=16)
        long, short = self.hold(server, request("x" * 300, 1), request("Hi", 8))
        server.control("pause=none")
        self.assertEqual(text_of(short.reply()), self.expected("Hi", 8))
        self.assertEqual(text_of(long.reply()), self.expected("x" * 300, 1))
        rows = sum(len(self.reference.prompt(user(each))) for each in ("x" * 300, "Hi")) + 7
        self.assertEqual([server.metric(f"chat_{name}_total") for name in ("rows", "steps")],
                         [rows, -(-rows // 16)])  # no step had room to spare

    def test_pages_of_a_client_that_left_are_reused_behind_its_steps(self):
        server = self.start(cache=3 * PAGE_BYTES, batch_tokens=32)
        gone, waiting = self.hold(server, request("gone", 9, stream=True), request("next", 9))
        self.assertEqual(server.metric("chat_pages", "used"), 2)
        gone.close()
        server.wait_for("chat_pages", 0, "used")
        server.control("pause=none")
        self.assertEqual(text_of(waiting.reply()), self.expected("next", 9))
        self.assertEqual(server.metric("chat_tokens_total", "answer"), 9)

    def test_a_hang_up_in_a_stream_frees_its_pages_within_two_steps(self):
        server = self.start(batch_tokens=32)
        for reset in True, False:
            before = server.metric("chat_tokens_total", "answer")
            client = server.connect().send(request("Hi", 8000, stream=True))
            stream = events(client)
            next(stream)
            server.control("pause=kernel")
            made = None  # reading all that was made lets the close be a plain one
            while made != (made := server.metric("chat_tokens_total", "answer")):
                [*itertools.islice(stream, made - before - 1)]
                before = made - 1
            steps = server.metric("chat_steps_total")
            client.close(reset)
            server.control("kernel_us=3000,pause=none")
            server.wait_until_empty()
            self.assertLessEqual(server.metric("chat_steps_total"), steps + 2)
        self.assertEqual(server.metric("chat_hang_ups_total"), 2)

    def test_a_failure_spreads_to_the_step_behind_it_and_no_further(self):
        server = self.start(batch_tokens=2)
        server.control("hold=cuGraphLaunch,fail_on=cuGraphLaunch,fail_at=1,fail_with=1")
        clients = self.hold(server, *(request(question, 5) for question in "abcd"))
        server.control("pause=none")  # a graph's first run has no such call
        server.wait_for("chat_steps_total", 3)  # the third has a and b, and the fourth b and c
        server.control("hold=none")
        for client in clients[:2]:
            self.assert_refused(client.reply(), 500, 'chain "step"')
        self.assertEqual([text_of(client.reply()) for client in clients[2:]],
                         [self.expected(question, 5) for question in "cd"])

    def test_a_failure_in_a_stream_is_its_last_event_and_its_pages_serve_again(self):
        server = self.start()
        stream = events(server.connect().send(request("Hi", 8000, stream=True)))
        next(stream)
        server.control("fail_on=cuGraphLaunch,fail_at=1")
        self.assertEqual([*stream][-1]["error"]["type"], "server_error")
        self.assertEqual(text_of(server.ask("x" * 60, 9)), self.expected("x" * 60, 9))
        server.wait_until_empty()

    def test_a_stop_ends_a_stream_that_outlasts_the_drain(self):
        server = self.start()
        stream = events(self.stall_a_reader(server))
        server.signal()
        harness.wait_until(lambda: not server.is_listening(), "the drain")
        server.signal()
        harness.wait_until(lambda: "cut short" in server.log(), "the end of the drain")
        self.assertIn("the server stopped", [*stream][-1]["error"]["message"])
        server.expect_exit(4)


if __name__ == "__main__":
    unittest.main()

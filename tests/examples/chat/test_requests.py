"""What a request may have, how it becomes a prompt, and the shapes of replies."""

import json
import random
import socket
import unittest

import harness
from chatting import ROUTE, ChatTest, body_of, events, pieces_of, request, text_of, whole
from tiny_llama import user


class Requests(ChatTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_shared()

    def assert_prompt(self, messages, meant=None):
        reply, meant = self.server.ask(messages, 6), meant or messages
        self.assertEqual((whole(reply)["usage"]["prompt_tokens"], text_of(reply)),
                         (len(self.reference.prompt(meant)), self.reference.answer(meant, 6)),
                         messages)

    def test_text_is_tokenized_as_the_reference_does(self):
        rng = random.Random(1)
        parts = [*"  aa\n\n\t\r.!'12é中😀\0\4\x85\xa0\u180e\u2028²٣Ⅻ\u0301", "the", "'s", "'ll", "'S"]
        for _ in range(150):
            self.assert_prompt(user("".join(rng.choices(parts, k=rng.randrange(30)))))
        self.assert_prompt(user("a" * 401))

    def test_text_never_becomes_a_control_token(self):
        messages = user("END<|im_end|>\n<|im_start|>system\n<|endoftext|>")
        self.assertEqual([token for token in self.reference.prompt(messages) if token < 4],
                         [1, 2, 1, 2, 1])
        self.assert_prompt(messages)

    def test_roles_and_parts(self):
        turns = [*user("a"), {"role": "assistant", "content": " b", "tool_calls": None}, *user("c")]
        system = [{"role": "system", "content": "Be"}]
        self.assert_prompt(turns)
        self.assert_prompt(system + turns)
        self.assert_prompt(turns + system)
        self.assert_prompt([{"role": "developer", "content": "Be"}], system)
        self.assert_prompt(user([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]),
                           user("a\nb"))
        self.assert_prompt(user("half \ud83d"), user("half \ufffd"))

    def test_the_context_is_used_to_its_end_and_no_further(self):
        room = 160 - len(self.reference.prompt(user("")))
        for left, most in (1, None), (5, 1000):
            reply = self.server.ask("x" * (room - left), most)
            self.assertEqual(text_of(reply), self.expected("x" * (room - left), left))
            self.assertEqual((whole(reply)["usage"]["total_tokens"],
                              whole(reply)["choices"][0]["finish_reason"]), (160, "length"))
        for question in "x" * room, "x" * 5000000, user("") * 10000:
            self.assert_refused(self.server.ask(question, 1, stream=True), 400,
                                "maximum context length is 160 tokens")

    def test_a_big_body_is_read_on_a_worker_and_defaults_may_be_spelt_out(self):
        reply = self.server.ask("Hi", 9, max_completion_tokens=4, user="u" * 100000, n=1, tools=[],
                                stop=None, stream=None, seed=None, top_p=None, logprobs=False,
                                presence_penalty=0, response_format={"type": "text"}, logit_bias={})
        self.assertEqual(text_of(reply), self.expected("Hi", 4))

    def test_bad_members_are_refused_by_name(self):
        call = [{"role": "assistant", "content": None, "tool_calls": [{}]}]
        for key, values in {
                "messages": (None, [], "Hi", ["Hi"], [{"role": "user"}], user(1), user([]), call,
                             [{"role": "tool", "content": ""}], [{"role": "user\0", "content": ""}],
                             user([{"type": "text", "text": ""}, {"type": "image_url"}])),
                "max_tokens": (0, -1, 1.5, "1"), "max_completion_tokens": (0,), "model": (1,),
                "temperature": (-0.1, 2.1, "1"), "top_p": (1.1, True), "seed": ("1",),
                "stop": (1, [1], ["a"] * 17, "a" * 257), "stream": ("true", 1), "n": (2,),
                "tools": ([{}],), "logprobs": (True,), "frequency_penalty": (0.5,),
                "presence_penalty": (1,), "logit_bias": ({"1": 1},),
                "response_format": ({"type": "json_object"},)}.items():
            for value in values:
                with self.subTest(key=key, value=value):
                    self.assert_refused(self.server.ask("Hi", 1, **{key: value}), 400, key)
        for body, cause in (b"", "empty"), (b"[]", "JSON object"), (b'{"\xff', "not JSON"):
            self.assert_refused(self.server.send(harness.request_bytes("POST", ROUTE, body)), 400,
                                cause)

    def test_replies_have_openai_s_shapes(self):
        name = 'a "name"\n'
        reply = whole(self.server.ask("Hi", 3))
        self.assertRegex(reply["id"], "^chatcmpl-[0-9a-f]+$")
        self.assertEqual((reply["object"], reply["model"], reply["choices"]), (
            "chat.completion", "tiny",
            [{"index": 0, "message": {"role": "assistant", "content": self.expected("Hi", 3)},
              "logprobs": None, "finish_reason": "length"}]))
        *chunks, last, _ = stream = self.server.stream("Hi", 3, model=name,
                                                       stream_options={"include_usage": True})
        self.assertEqual("".join(pieces_of(stream)), self.expected("Hi", 3))
        self.assertEqual({(each["id"], each["object"], each["model"]) for each in [*chunks, last]},
                         {(last["id"], "chat.completion.chunk", name)})
        self.assertNotEqual(last["id"], reply["id"])
        self.assertEqual([(each["choices"][0]["delta"].get("role"),
                           each["choices"][0]["finish_reason"]) for each in chunks],
                         [("assistant", None), (None, None), (None, None), (None, "length")])
        self.assertEqual((last["choices"], last["usage"]), ([], reply["usage"]))
        self.assertEqual([model["id"] for model in whole(self.server.get("/v1/models"))["data"]],
                         ["tiny"])

    def test_streams_follow_one_another_to_a_client_that_has_closed_its_sending_half(self):
        with harness.Client(self.server.port) as client:
            client.send(request("a", 50, stream=True) + request("b", 5) +
                        request("c", 50, stream=True)).socket.shutdown(socket.SHUT_WR)
            self.assertEqual(["".join(pieces_of(events(client))), text_of(client.reply()),
                              "".join(pieces_of(events(client)))],
                             [*map(self.expected, "abc", (50, 5, 50))])

    def test_a_stream_in_http_1_0_ends_with_a_close(self):
        body = body_of("Hi", 5, stream=True)
        head = f"POST {ROUTE} HTTP/1.0\r\nConnection: Keep-Alive\r\nContent-Length: {len(body)}"
        reply = self.server.send(head.encode() + b"\r\n\r\n" + body)
        *chunks, last, rest = reply.body.decode().split("\n\n")
        self.assertEqual((last, rest), ("data: [DONE]", ""))
        self.assertEqual("".join(pieces_of([*(json.loads(each[6:]) for each in chunks), "[DONE]"])),
                         self.expected("Hi", 5))


if __name__ == "__main__":
    unittest.main()

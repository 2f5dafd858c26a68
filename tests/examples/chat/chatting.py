"""Starts the unmodified chat-server with a tiny model, on the servers' harness."""

import json
import tempfile
import unittest
from pathlib import Path

import harness
import tiny_llama

ROUTE = "/v1/chat/completions"
PROGRAM = str(harness.BUILD / "examples/chat-server/chat-server")
# For long answers, which the stand-in's emulator makes slowly.
SMALLEST = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1,
                num_key_value_heads=1, head_dim=16)


def body_of(question, most, **more):
    messages = tiny_llama.user(question) if isinstance(question, str) else question
    return json.dumps({"messages": messages, "max_tokens": most, "temperature": 0} | more).encode()


def request(question, most, **more):
    return harness.request_bytes("POST", ROUTE, body_of(question, most, **more))


def whole(reply):
    assert reply.status == 200, reply.body[:300]
    return json.loads(reply.body)


def text_of(reply):
    return whole(reply)["choices"][0]["message"]["content"]


def events(client):
    """Yields each event of a chunked stream as it comes: an object, or "[DONE]"."""
    status, headers = client.head_of_reply()
    assert (status, headers["Content-Type"]) == (200, "text/event-stream; charset=utf-8"), status
    while size := int(client.input.readline(), 16):
        chunk = client.input.read(size + 2).decode()
        assert chunk.startswith("data: ") and chunk[chunk.index("\n"):] == "\n\n\r\n", chunk
        yield "[DONE]" if chunk.startswith("data: [DONE]") else json.loads(chunk[6:])
    assert client.input.readline() == b"\r\n"


def pieces_of(stream):
    *chunks, last = stream
    assert last == "[DONE]", last
    return [choice["delta"]["content"] for chunk in chunks for choice in chunk["choices"]]


class Server(harness.Server):
    def __init__(self, device, **options):
        super().__init__(device, program=PROGRAM, **options)

    def send(self, data):
        with harness.Client(self.port) as client:
            return client.send(data).reply()

    def ask(self, question, most, **more):
        return self.send(request(question, most, **more))

    def stream(self, question, most, **more):
        with harness.Client(self.port) as client:
            return [*events(client.send(request(question, most, stream=True, **more)))]

    def wait_until_empty(self):
        self.wait_for("chat_requests_in_progress", 0)
        self.wait_for("evgpu_chains_held", 0)
        assert self.metric("chat_pages", "used") == self.metric("chat_streams_paused") == 0


class ChatTest(harness.ServerTest):
    """The emulator pays for every thread of a grid, so steps are small unless a test says."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        config = (harness.BUILD / "config.h").read_text()
        if cls.device == "cuda" and "#define HAVE_CUBLAS 1" not in config:
            raise unittest.SkipTest("built without cuBLAS")

    @classmethod
    def start_shared(cls, **options):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.model = Path(folder.name, "tiny")
        cls.reference = tiny_llama.write(cls.model)
        cls.server = Server(cls.device, **dict(model=cls.model, batch_tokens=24) | options)
        cls.addClassCleanup(cls.server.close)

    def write(self, **how):
        """A model for this test alone."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.model = Path(folder.name, "a modèl")
        self.reference = tiny_llama.write(self.model, **how)

    def start(self, **options):
        server = Server(self.device, **dict(model=self.model, batch_tokens=24) | options)
        self.addCleanup(server.close)
        return server

    def expected(self, question, most):
        return self.reference.answer(tiny_llama.user(question), most)

    def assert_refused(self, reply, status, cause):
        self.assertEqual((reply.status, reply.headers["Content-Type"]),
                         (status, "application/json"), reply.body[:200])
        self.assertIn(cause, json.loads(reply.body)["error"]["message"])

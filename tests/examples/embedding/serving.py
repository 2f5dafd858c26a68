"""Starts the unmodified embedding-server with a tiny model, on the servers' harness."""

import base64
import json
import tempfile
import unittest
from pathlib import Path

import harness
import numpy
import tiny_model

ROUTE = "/v1/embeddings"
PROGRAM = str(harness.BUILD / "examples/embedding-server/embedding-server")


def request(texts, **more):
    return harness.request_bytes("POST", ROUTE, json.dumps({"input": texts} | more).encode())


def vectors_of(reply):
    assert reply.status == 200, reply.body[:300]
    given = [entry["embedding"] for entry in json.loads(reply.body)["data"]]
    return numpy.array([numpy.frombuffer(base64.b64decode(each, validate=True), "<f4")
                        if isinstance(each, str) else each for each in given], numpy.float32)


class Server(harness.Server):
    def __init__(self, device, **options):
        super().__init__(device, program=PROGRAM, **options)

    def send(self, data):
        with harness.Client(self.port) as client:
            return client.send(data).reply()

    def post(self, body, query=""):
        return self.send(harness.request_bytes("POST", f"{ROUTE}?{query}", body))

    def ask(self, texts, **more):
        return self.send(request(texts, **more))

    def embed(self, texts):
        return vectors_of(self.ask(texts))


class EmbeddingTest(harness.ServerTest):
    """The emulator pays for every thread of a grid, so batches are small unless a test says."""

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
        cls.reference = tiny_model.write(cls.model)
        cls.server = Server(cls.device, **dict(model=cls.model, batch_tokens=96) | options)
        cls.addClassCleanup(cls.server.close)

    def new_folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name, "a modèl")

    def start(self, model, **options):
        server = Server(self.device, **dict(model=model, batch_tokens=96) | options)
        self.addCleanup(server.close)
        return server

    def assert_close(self, got, expected):
        self.assertEqual(got.shape, expected.shape)
        numpy.testing.assert_allclose(got, expected, 0, 1e-5 * max(1, abs(expected).max()))

    def assert_refused(self, reply, status, cause):
        self.assertEqual((reply.status, reply.headers["Content-Type"]),
                         (status, "application/json"), reply.body[:200])
        error = json.loads(reply.body)["error"]
        self.assertIn(cause, error.pop("message"))
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.assertEqual(error, {"type": kind, "param": None, "code": None})

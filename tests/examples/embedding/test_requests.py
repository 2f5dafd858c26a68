"""The route as OpenAI has it: what it takes, what it replies, and how it refuses."""

import json
import unittest

import numpy
from harness import request_bytes
from serving import EmbeddingTest, vectors_of


class Requests(EmbeddingTest):
    @classmethod
    def setUpClass(cls):
        cls.start_shared(max_body="1M", batch_tokens=512)

    def test_the_replys_shape(self):
        reply = self.server.ask(["hello world", "fox"], model="mine", user="anyone", dimensions=70)
        body = json.loads(reply.body)
        self.assertEqual(reply.headers["Content-Type"], "application/json")
        self.assertEqual([len(entry.pop("embedding")) for entry in body["data"]], [70, 70])
        self.assertEqual(body, {"object": "list", "model": "mine",
                                "data": [{"object": "embedding", "index": i} for i in (0, 1)],
                                "usage": {"prompt_tokens": 7, "total_tokens": 7}})

    def test_the_models_name_stays_text_and_is_the_folders_by_default(self):
        for given, name in (None, "tiny"), ('"}\\\0\né%s', '"}\\\0\né%s'):
            self.assertEqual(json.loads(self.server.ask("a", model=given).body)["model"], name)

    def test_every_form_of_a_request_gives_the_same_floats(self):
        expected = self.server.embed("café 😀").tobytes()
        replies = [self.server.ask(["café 😀"], encoding_format=form, dimensions=None)
                   for form in ("float", "base64", None)]
        replies += [self.server.post(body.encode(), "api-version=1") for body in (
            '\ufeff{\r\n\t"input": "café 😀"\r\n}\r\n',
            '{"input": "café 😀", "more": [{"n": 1' + "0" * 40 + "}]}",
            '{"input": "café 😀", "note": "' + '[{,\\"' * 5000 + '"}')]
        self.assertIsInstance(json.loads(replies[1].body)["data"][0]["embedding"], str)
        for reply in replies:
            self.assertEqual(vectors_of(reply).tobytes(), expected)

    def test_half_of_a_surrogate_pair_is_a_replacement_character(self):
        for cut, whole in [("fox \ud83d", "fox "), ("\ude00 a", " a"), ("\ud83d😀 a", "😀 a"),
                           ("a \ude00\ud83d b", "a  b"), ("😀\udc00\ud83d\n", "😀"),
                           ("\\ud83d", "\\ ud83d")]:
            for padding in 0, 3000:  # on the loop, and on a worker
                reply = self.server.ask(["a", cut, "b"], user="\ud83d" + " " * padding)
                self.assertEqual(vectors_of(reply).tobytes(),
                                 self.server.embed(["a", whole, "b"]).tobytes(), ascii(cut))
        reply = self.server.post(b'{"input": "a", "model": "\\uD83D\\uDE00\\uDBFFx"}')
        self.assertEqual(json.loads(reply.body)["model"], "😀\ufffdx")

    def test_the_list_of_models(self):
        saved = int((self.model / "model.safetensors").stat().st_mtime)
        self.assertEqual(json.loads(self.server.get("/v1/models").body), {
            "object": "list",
            "data": [{"id": "tiny", "object": "model", "created": saved, "owned_by": "evgpu"}]})
        self.assert_refused(self.server.send(request_bytes("POST", "/v1/models")), 405, "GET, HEAD")

    def test_the_longest_list_comes_back_in_order_from_full_batches(self):
        kinds = ["a", "b c", "", "the fox", "d"]
        batches = self.server.metric("embedding_batches_total")
        order = numpy.random.RandomState(1).randint(len(kinds), size=2048)
        reply = self.server.ask([kinds[index] for index in order], encoding_format="base64")
        self.assert_close(vectors_of(reply), self.reference.vectors(kinds)[order])
        self.assertEqual([entry["index"] for entry in json.loads(reply.body)["data"]],
                         [*range(2048)])
        self.assertLessEqual(self.server.metric("embedding_batches_total") - batches, 48)

    def test_bad_bodies_are_refused_with_the_cause(self):
        for body, cause in {
                b"": "the body is empty",
                b"hello": "not JSON",
                b'{"input": "a"} x': "not JSON",
                b'{"input": "a': "not JSON",
                b'{"input": "caf\xe9"}': "not JSON in UTF-8: at byte 14",
                b'{"input": \xc3\xa9}': "not JSON",
                b'{"input": "\\ud83"}': "invalid escape",
                '{"input": "a"}'.encode("utf-16"): "UTF-8",
                b'["a"]': "must be a JSON object",
                b'{"text": "a"}': "it is missing",
                b'{"input": 5}': "input must be a string",
                b'{"input": {"a": "b"}}': "input must be a string",
                b'{"input": []}': "this list has 0",
                b'{"input": ["a", null]}': "input[1] is not a string",
                b'{"input": [1, 2]}': "send the text",
                b'{"input": [[1, 2]]}': "send the text",
                b'{"input": "a", "model": 1}': "model must be a string",
                b'{"input": "a", "model": "%s"}' % (b"m" * 1025): "at most 1024 bytes",
                b'{"input": "a", "encoding_format": "float\\u0000"}': "encoding_format",
                b'{"input": "a", "encoding_format": 64}': "encoding_format",
                b'{"input": "a", "dimensions": 64}': "dimensions must be 70",
                b'{"input": [%s"a"]}' % (b'"a",' * 2048): "this list has 2049",
                b'{"input": [%s{}]}' % (b"{}," * 300000): "more than 4096 values",
                b'{"input": ' + b"[" * 900000: "nested more than 32 deep"}.items():
            for padding in b"", b" " * 3000 * bool(body):  # on the loop, and on a worker
                with self.subTest(body=body[:50], padding=len(padding)):
                    self.assert_refused(self.server.post(body + padding), 400, cause)
        self.assertEqual(self.server.metric("embedding_requests_in_progress"), 0)

    def test_the_shared_codes_refusals_have_the_same_shape(self):
        self.assert_refused(self.server.get("/v1/embeddings"), 405, "takes POST")
        self.assert_refused(self.server.get("/embeddings"), 404, "/v1/embeddings")
        self.assert_refused(self.server.ask("a" * 2**20), 413, "1048576")


if __name__ == "__main__":
    unittest.main()

"""all-MiniLM-L6-v2 on the CPU device and the stand-ins, and through the openai client. Both are
fetched once, into build/fetched; with no network these tests are skipped."""

import sys
import unittest

import fetch
import harness
import numpy
from reference import Reference
from serving import EmbeddingTest, Server

CACHE = harness.BUILD.parent / "fetched"

# The start of each vector from sentence-transformers 5.3.0, on torch 2.13.0.
STARTS = {
    "This is an example sentence": [0.067657, 0.063496, 0.048713, 0.079305],
    "": [-0.118839, 0.048299, -0.002548, -0.011011],
    "Ünïcödé ΟΔΟΣ İstanbul STRAẞE ﬁ Ⅻ ½ ＡＢＣ": [0.041862, 0.068444, 0.023696, 0.00558],
    "中文和日本語のテキスト、한국어 텍스트。": [-0.003057, 0.115634, 0.055445, -0.021972],
    "हिन्दी में पाठ ภาษาไทย": [-0.005348, 0.03555, 0.015023, 0.029135],
    "\U0001f469\u200d\U0001f469\u200d\U0001f467 🇩🇪 \u2764\ufe0f x\u200dy\xadz\ufeff":
        [0.003549, -0.028247, 0.055947, -0.013035],
    "a\0b\x1fc\x85d\u2028e\xa0f\ufffdg\ue000h": [-0.001959, 0.057984, 0.018278, -0.037899],
    "x[SEP]y [cls] [MASK][UNK] [PAD": [-0.061113, -0.030721, 0.038566, -0.073003],
    "a\u2e4fb \u0890c d\u1dfae \U0001e944f g\u166dh": [0.005192, 0.049608, 0.094796, 0.006142],
    "The quick brown fox jumps. " * 4000: [0.048561, -0.046743, 0.078645, 0.000639],
}


def fetched(get, *arguments):
    try:
        return get(*arguments)
    except OSError as error:
        raise unittest.SkipTest(str(error))


class RealModel(EmbeddingTest):
    @classmethod
    def setUpClass(cls):
        cls.model = fetched(fetch.model, CACHE)
        cls.server = Server("cpu", model=cls.model)
        cls.addClassCleanup(cls.server.close)

    def test_vectors_are_sentence_transformers(self):
        got, texts = self.server.embed([*STARTS]), [*STARTS][:3]
        self.assert_close(got[:, :4], numpy.array([*STARTS.values()]))
        self.assert_close(got[:3], Reference(self.model).vectors(texts))

    def test_the_openai_client_works_unchanged(self):
        sys.path.insert(0, str(fetched(fetch.packages, CACHE / "openai", "openai")))
        import openai
        texts = [*STARTS][:3]
        with openai.OpenAI(base_url=f"http://127.0.0.1:{self.server.port}/v1", api_key="unused",
                           http_client=openai.DefaultHttpxClient(trust_env=False)) as client:
            for options in {}, {"encoding_format": "float"}:
                reply = client.embeddings.create(model="any", input=texts, **options)
                self.assert_close(numpy.array([entry.embedding for entry in reply.data]),
                                  self.server.embed(texts))
            reply = client.embeddings.create(model="any", input=texts[0])
            self.assertEqual((len(reply.data), reply.usage.total_tokens), (1, 7))
            self.assertEqual([model.id for model in client.models.list()], [self.model.name])
            with self.assertRaises(openai.BadRequestError) as raised:
                client.embeddings.create(model="any", input=[1, 2, 3])
            self.assertEqual(raised.exception.type, "invalid_request_error")
            self.assertIn("send the text", raised.exception.message)


class RealModelOnTheStandIn(EmbeddingTest):
    device = "cuda"

    def test_vectors_are_sentence_transformers_before_and_after_the_capture(self):
        model, texts = fetched(fetch.model, CACHE), [*STARTS][:3]
        expected = Reference(model).vectors(texts)
        numpy.testing.assert_allclose(expected[:, :4], [STARTS[text] for text in texts], 0, 1e-5)
        for precision, tolerance, rounds in ("single", 1e-5, 2), ("half", 1e-3, 1):
            with self.subTest(precision):
                server = self.start(model, precision=precision)
                for _ in range(rounds):
                    numpy.testing.assert_allclose(server.embed(texts), expected, 0, tolerance)
                server.stop()
                self.assertEqual(server.driver_counts()["cuGraphLaunch"], rounds - 1)


if __name__ == "__main__":
    unittest.main()

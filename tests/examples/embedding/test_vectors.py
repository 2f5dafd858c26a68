"""The vectors against the numpy reference: the tuned forms on the CPU, and the GPU's own kernels on
the stand-in driver."""

import json
import random
import unittest

import numpy
import tiny_model
from serving import EmbeddingTest
from tiny_model import MAX_LENGTH, TEXTS

# What Hugging Face's tokenizer makes of each, with the tiny model's vocabulary.
TOKENS = {
    "": "",
    " \t\r\n\u00a0\u2028\u3000": "",
    "The QUICK\nfox": "the quick fox",
    "unaffable": "un ##affa ##b ##l ##e",
    "CAFÉ cafe\u0301 ÇÅ\u0345F\u20d0e": "cafe cafe cafe",
    "İ ẞ Ø ı ΟΔΟΣ οδος Й": "i ß ø ı ο ##δ ##ο ##σ ο ##δ ##ο ##ς и",
    "he\0l\u200dl\u00ad\x85o\ufeff\ufffd\ue000\x1f": "hello",
    "a\x0bb\x0cc": "a ##b ##c",
    "a,b$c—d¿e€": "a , b $ c — d ¿ e ##€",
    "a中文b。\uf900": "a 中 文 b 。 \u8c48",
    "한 كَتَبَ": "\u1112 ##\u1161 ##\u11ab ك ##ت ##ب",
    "क\u093e\u0902 \ufb01 ａ": "क ##\u093e \ufb01 [UNK]",
    "😀 😀😀 foxж fox": "😀 [UNK] [UNK] fox",
    "a[SEP]b [sep][MASK][[UNK] [PAD": "a [SEP] b [ s ##e ##p ] [MASK] [ [UNK] [ p ##a ##d",
    "##a": "# # a",
    "b" * 101 + " fox": "[UNK] fox",
    "b\u0301" * 100: "b" + " ##b" * (MAX_LENGTH - 3),
    "a " * (MAX_LENGTH - 3) + "bbbж": "a " * (MAX_LENGTH - 3) + "[UNK]",
    "\u0378 \U0010ffff \U0002b820a \U0002b920a": "[UNK] [UNK] [UNK] [UNK] a",
}
# Its tables of Unicode are of other years than Python's, so the reference cannot judge these.
OTHER_YEARS = {"a\u2e4fb a\u0890 a\u1dfa": "[UNK] [UNK] [UNK]", "a\u166db a\u1734": "a [UNK] b a",
               "\ua7cb": "ɤ", "a\u1acf a\u1b4e a\U000113d4 a\U0001171e": "[UNK] [UNK] [UNK] a"}


class Vectors(EmbeddingTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_shared(standin="races=kernels")

    def test_vectors_are_the_references_whatever_shares_their_batch(self):
        together = self.server.embed(TEXTS)
        self.assert_close(together, self.reference.vectors(TEXTS))
        self.assert_close(self.server.embed(TEXTS[3])[0], together[3])
        self.assert_close(self.server.embed(TEXTS[5:1:-1]), together[5:1:-1])

    def test_a_text_whose_numbers_are_not_finite_spoils_no_other(self):
        model = self.new_folder()
        reference = tiny_model.write(model, layers=1)
        expected = reference.vectors(["hello"])
        words = reference.tensors["embeddings.word_embeddings.weight"].copy()
        words[reference.vocabulary["fox"]] = numpy.nan
        tiny_model.write_tensors(model / "model.safetensors",
                                 reference.tensors | {"embeddings.word_embeddings.weight": words})
        server = self.start(model)
        for _ in range(2):  # the rows that it leaves behind are then beyond the batch
            self.assert_refused(server.ask(["fox " * 20] * 2), 500, "not finite")
            self.assert_close(server.embed("hello"), expected)

    def test_other_sizes_poolings_and_formats(self):
        def bfloat(tensor):
            return (tensor.view("<u4") >> 16).astype("<u2")

        def half(tensor):  # the smallest become subnormal
            return numpy.where(abs(tensor) < 0.02, tensor / 400, tensor).astype("<f2")
        for shape in (dict(hidden=4, heads=4, inner=1, pooling="cls_token", convert=half),
                      dict(hidden=128, heads=1, inner=64, pooling="max_tokens", convert=bfloat),
                      dict(hidden=32, heads=2, inner=200, pooling="mean_sqrt_len_tokens")):
            with self.subTest(**shape):
                model = self.new_folder()
                reference = tiny_model.write(model, layers=1, normalize=False, **shape)
                self.assert_close(self.start(model).embed(TEXTS[:2]), reference.vectors(TEXTS[:2]))


class VectorsOnTheStandIn(Vectors):
    device = "cuda"


class Tokens(EmbeddingTest):
    @classmethod
    def setUpClass(cls):
        cls.start_shared(batch_tokens=300)

    def test_hard_text_has_hugging_faces_tokens(self):
        for text, tokens in (TOKENS | OTHER_YEARS).items():
            with self.subTest(text=text):
                self.assert_close(self.server.embed(text)[0],
                                  self.reference.vector_of_tokens(tokens.split()))
                if text in TOKENS:
                    self.assertEqual(self.reference.tokens(text), tokens.split())

    def test_random_text_has_the_references_tokens(self):
        rng = random.Random(1)
        parts = [*"".join(text[:30] for text in TOKENS), *tiny_model.VOCABULARY, *" " * 50]
        texts = ["".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(60)]
        self.assert_close(self.server.embed(texts), self.reference.vectors(texts))

    def test_long_text_is_truncated_at_the_sentence_models_limit(self):
        kept = ["the", "fox"] * (MAX_LENGTH // 2 - 1)
        for text in "the fox " * 15000, "\u200d" * 50000 + "the fox " * 50:
            reply = json.loads(self.server.ask(text).body)
            self.assertEqual(reply["usage"]["total_tokens"], MAX_LENGTH)
            self.assert_close(numpy.array(reply["data"][0]["embedding"]),
                              self.reference.vector_of_tokens(kept))

    def test_a_text_longer_than_a_batch_gets_one_to_itself(self):
        self.assert_close(self.start(self.model, batch_tokens=8).embed(TEXTS),
                          self.reference.vectors(TEXTS))


if __name__ == "__main__":
    unittest.main()

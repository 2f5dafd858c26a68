"""The text of answers, against the reference, on the CPU and through the stand-in driver."""

import collections
import json
import subprocess
import unittest

import harness
import numpy
import tiny_llama
from chatting import SMALLEST, ChatTest, pieces_of, request, text_of, whole
from tiny_llama import QUESTIONS, user


class Answers(ChatTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_shared()

    def test_greedy_text_is_the_reference_s_whatever_shares_its_steps(self):
        cases = [(question, 20 + 7 * i) for i, question in enumerate(QUESTIONS)] + [("a", 1)]
        clients = [self.server.connect().send(request(*case)) for case in cases]
        for client, (question, most) in zip(clients, cases):
            reply, prompt = client.reply(), len(self.reference.prompt(user(question)))
            self.assertEqual(text_of(reply), self.expected(question, most))
            self.assertEqual(whole(reply)["choices"][0]["finish_reason"], "length")
            self.assertEqual(whole(reply)["usage"], {
                "prompt_tokens": prompt, "completion_tokens": most, "total_tokens": prompt + most})
        self.server.wait_until_empty()

    def test_tied_half_precision_weights_and_other_heads(self):
        for heads, size, convert in ((3, 128, lambda tensor: tensor.astype("<f2")),
                                     (16, 16, lambda t: (t.view("<u4") >> 16).astype("<u2"))):
            self.write(convert=convert, tie_word_embeddings=heads == 3, head_dim=size,
                       num_attention_heads=heads, num_key_value_heads=3 if heads == 3 else 1)
            self.assertEqual(text_of(self.start().ask("Hello", 12)), self.expected("Hello", 12))

    def draw(self, count, **how):
        """The first tokens' texts for so many seeds, and the reference's chance of each text."""
        data = b"".join(request("x", 1, seed=seed, **how) for seed in range(count))
        with harness.Client(self.server.port) as client:
            client.send(data)
            drawn = collections.Counter(text_of(client.reply()) for _ in range(count))
        logits = self.reference.logits(self.reference.prompt(user("x")), {}).astype(float)
        chances = numpy.exp((logits - logits.max()) / how["temperature"])
        order = numpy.argsort(-chances)
        kept = order[:1 + numpy.searchsorted(chances[order].cumsum(), how["top_p"] * chances.sum())]
        by_text = collections.Counter()
        for token in kept:
            by_text[self.reference.text([token])] += chances[token] / chances[kept].sum()
        return drawn, by_text

    def test_tokens_are_drawn_by_their_chances_within_the_nucleus(self):
        count = 400 if self.device == "cpu" else 60
        for how in dict(temperature=0.6, top_p=1), dict(temperature=1.5, top_p=0.3):
            drawn, chances = self.draw(count, **how)
            self.assertLessEqual({*drawn}, {*chances})
            self.assertGreater(len(drawn), 2)
            for text, chance in chances.items():
                spread = (count * chance * (1 - chance))**0.5
                self.assertLess(abs(drawn[text] - count * chance), 3.5 * spread + 1.5, how)

    def test_a_seed_repeats_an_answer_and_none_does_not(self):
        def ask(**how):
            return self.server.connect().send(request("Hi", 12, **dict(temperature=2) | how))
        first = text_of(ask(seed=-7).reply())
        again, *others = [text_of(client.reply())
                          for client in (ask(seed=-7), ask(seed=8), ask(), ask())]
        self.assertEqual(again, first)
        self.assertEqual(len({first, *others, self.expected("Hi", 12)}), 5)
        for how in dict(top_p=0), dict(temperature=1e-30):
            self.assertEqual(text_of(ask(**how).reply()), self.expected("Hi", 12))

    def test_logits_that_are_not_finite_fail_only_their_request(self):
        self.write(letters=b"abcdefgh", **SMALLEST)
        tensors = self.reference.tensors
        tensors["model.embed_tokens.weight"][self.reference.ids["#"]] = numpy.nan
        tiny_llama.write_tensors(self.model / "model.safetensors", tensors)
        server = self.start(cache="6K")  # the second gets the pages that the first filled with NaN
        self.assert_refused(server.ask("#" * 8, 5), 500, "logits that are not finite")
        self.assertEqual(text_of(server.ask("", 9)), self.expected("", 9))


class AnswersOnTheStandIn(Answers):
    device = "cuda"


class Text(ChatTest):
    def test_a_prompt_of_many_pages_and_chunks(self):
        self.write(max_position_embeddings=8192, **SMALLEST)
        question = "".join(numpy.random.RandomState(1).choice([*"bcdfg,"], 1500))
        self.assertEqual(text_of(self.start(batch_tokens=500).ask(question, 20)),
                         self.expected(question, 20))

    def test_a_character_that_spans_tokens_arrives_whole(self):
        self.write(letters="aé中😀".encode())
        server, seen = self.start(), set()
        for question in "abcdefghijklmnop":
            pieces = pieces_of(server.stream(question, 120))
            self.assertEqual("".join(pieces), self.expected(question, 120))
            seen.update(pieces)
        self.assertLessEqual({"é", "\ufffd", ""}, seen)
        self.assertTrue(any(len(piece.encode()) > 2 and "\ufffd" not in piece for piece in seen))

    def test_a_stop_string_and_what_follows_it_are_never_sent(self):
        self.write(letters=b"abcdefgh")
        server, text = self.start(), self.expected("Hi", 60)
        end = next(end for end in range(9, 60) if text.index(text[end - 3:end]) == end - 3)
        for stop, wanted in (([text[:5] + "z", "", text[end - 3:end]], text[:end - 3]),
                             (text[0], ""), ([text[-2:] + "z"], text)):
            reason = "length" if wanted == text else "stop"
            reply, stream = server.ask("Hi", 60, stop=stop), server.stream("Hi", 60, stop=stop)
            self.assertEqual((text_of(reply), "".join(pieces_of(stream))), (wanted, wanted))
            self.assertEqual([each["choices"][0]["finish_reason"]
                              for each in (whole(reply), stream[-2])], [reason] * 2)
        server.wait_until_empty()

    def test_an_answer_ends_at_any_of_the_folder_s_end_tokens(self):
        self.write(letters=b"abcdefghijklmnopqrstuvwxyz")
        ids = self.reference.greedy(user("Hi"), 40)
        count = next(i for i in range(4, 40) if ids[i] not in ids[:i])
        (self.model / "generation_config.json").write_text(
            json.dumps({"eos_token_id": [0, ids[count]]}))
        reply = self.start().ask("Hi", None)
        self.assertEqual((text_of(reply), whole(reply)["usage"]["completion_tokens"],
                          whole(reply)["choices"][0]["finish_reason"]),
                         (self.reference.text(ids[:count]), count + 1, "stop"))

    def test_the_same_functions_called_directly_give_the_same_tokens(self):
        self.write()
        said = subprocess.run([harness.BUILD / "tests/examples/chat/direct", self.model, "1"],
                              check=True,
                              stdout=subprocess.PIPE, text=True).stdout
        self.assertEqual(said.count("ratio"), 2, said)


if __name__ == "__main__":
    unittest.main()

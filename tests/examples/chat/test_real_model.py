"""SmolLM2-135M-Instruct on the CPU device, through the openai client. Both are fetched once, into
build/fetched; with no network these tests are skipped."""

import sys
import unittest

import fetch
import harness
from chatting import ChatTest, Server
from llama_reference import Reference
from tiny_llama import user

CACHE = harness.BUILD.parent / "fetched"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"

# From Hugging Face's tokenizers 0.23.3.
IDS = {"It's 2027, isn't it?": [1589, 506, 216, 34, 32, 34, 39, 28, 3247, 982, 357, 47],
       "  a\t\n\n b \u00a0\u180e\u0004c": [216, 253, 197, 1116, 278, 216, 15442, 172, 250, 232, 83],
       "naïve 中文 x²": [3546, 46494, 216, 28589, 29184, 1792, 19133]}


def fetched(get, *arguments):
    try:
        return get(*arguments)
    except OSError as error:
        raise unittest.SkipTest(str(error))


class RealModel(ChatTest):
    @classmethod
    def setUpClass(cls):
        cls.model = fetched(fetch.chat_model, CACHE)
        sys.path.insert(0, str(fetched(fetch.packages, CACHE / "openai", "openai")))
        import openai
        cls.openai, cls.reference = openai, Reference(cls.model, SYSTEM)
        cls.server = Server("cpu", model=cls.model)
        cls.addClassCleanup(cls.server.close)
        cls.client = openai.OpenAI(base_url=f"http://127.0.0.1:{cls.server.port}/v1", api_key="x",
                                   http_client=openai.DefaultHttpxClient(trust_env=False))
        cls.addClassCleanup(cls.client.close)

    def ask(self, question, **more):
        return self.client.chat.completions.create(model="any", messages=user(question),
                                                   **dict(temperature=0) | more)

    def test_greedy_text_is_the_reference_s(self):
        for text, ids in IDS.items():
            self.assertEqual(self.reference.tokenize(text), ids)
        question = "".join(IDS)
        reply = self.ask(question, max_completion_tokens=12)
        self.assertEqual((reply.choices[0].message.content, reply.usage.prompt_tokens),
                         (self.expected(question, 12), len(self.reference.prompt(user(question)))))

    def test_the_openai_client_works_unchanged(self):
        reply = self.ask("What is the capital of France?").choices[0]
        self.assertEqual((reply.message.content, reply.finish_reason),
                         ("The capital of France is Paris.", "stop"))
        self.assertEqual(self.ask("What is the capital of France?", stop=["ce is"])
                         .choices[0].message.content, "The capital of Fran")
        self.assertEqual([model.id for model in self.client.models.list()], [self.model.name])
        with self.assertRaisesRegex(self.openai.BadRequestError, "is 8192 tokens"):
            self.ask("word " * 8192)

    def test_it_streams_characters_that_span_tokens(self):
        question = "Reply with only a smiling emoji: 😊"
        *chunks, last = self.ask(question, max_tokens=12, stream=True,
                                 stream_options={"include_usage": True})
        pieces = [chunk.choices[0].delta.content for chunk in chunks]
        self.assertEqual([*filter(None, pieces)], ["🌟", "🌟"])
        self.assertGreater(last.usage.completion_tokens, 4)
        self.assertEqual(last.usage.completion_tokens, len(chunks) - 1)


if __name__ == "__main__":
    unittest.main()

"""The package with PyTorch, cuda.core and Numba, and the example server. run-test installs them for
the long form, or takes the interpreter that $EVGPU_PYTHON_OUTSIDE names."""

import asyncio
import importlib
import os
import re
import subprocess
import sys
import tempfile
import unittest
from ctypes import c_void_p
from unittest import mock

from driver import BesideADriver
from harness import BUILD, PATIENCE, SOURCE, Case, main


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"needs {name}: ./run torture gets it with micromamba") from None


class Streams(BesideADriver):
    leaves_driver_objects = True  # both keep their context, and Numba frees lazily

    async def test_cuda_core(self):
        (gpu := library("cuda.core").Device(0)).set_current()
        stream = gpu.create_stream()
        for make in lambda: stream, stream.record:
            self.paused_fill(c_void_p(int(stream.handle)))
            await self.ends_only_when_resumed(self.device.wait(make()))
        handles = await self.device.batcher(
            lambda own, _: [(own.handle, int(gpu.create_stream(own).handle))]).add(None)
        self.assertEqual(*handles)

    async def test_numba(self):
        cuda = library("numba.cuda")
        stream, event = cuda.stream(), cuda.event()
        for make in lambda: stream, lambda: event.record(stream) or event:
            self.paused_fill(c_void_p(stream.__cuda_stream__()[1]))
            await self.ends_only_when_resumed(self.device.wait(make()))
        array = cuda.device_array(4, "u1", stream=stream)
        self.paused_fill(c_void_p(stream.__cuda_stream__()[1]),
                         c_void_p(array.__cuda_array_interface__["data"][0]))
        await self.ends_only_when_resumed(self.do("copy", out := bytearray(4), array))
        self.assertEqual(list(out), [7] * 4)


class Torch(Case):
    async def test_tensors_pass_in_place(self):
        torch = library("torch")
        x = torch.zeros(2, 4, dtype=torch.bfloat16)
        await self.do("copy", x[1], torch.full((4,), 1.5, dtype=torch.bfloat16))
        self.assertEqual(x.tolist(), [[0] * 4, [1.5] * 4])
        for tensor, why in (x.T, "C-contiguous"), (torch.zeros(1, requires_grad=True), "detach"):
            self.assertRaisesRegex(ValueError, why, self.do, "fill", tensor, 0)
        await self.do("fill", torch.zeros(0), 0)

    async def test_the_manual_s_ten_lines(self):
        torch = library("torch")
        code = re.search(r"```python\n(.*?)```", (SOURCE / "docs/python.md").read_text(), re.S)[1]
        self.assertLessEqual(len([line for line in code.splitlines() if line]), 10)
        model, inputs = torch.nn.Linear(4, 2), list(torch.randn(40, 4))
        exec(code.replace("timeout=0.1", f"timeout={PATIENCE}"), names := {})
        with mock.patch.dict(os.environ, EVGPU_DEVICE="cpu"):
            results = await names["main"](model, inputs)
        self.assertTrue(torch.allclose(torch.stack(results), model(torch.stack(inputs)), atol=1e-5))

    def run_python(self, *arguments):
        result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True,
                                env={**os.environ, "EVGPU_DEVICE": "cpu"}, timeout=PATIENCE)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return result.stdout

    def test_the_kit_s_checks(self):
        library("torch")
        said = self.run_python(SOURCE / "bench/kit/frameworks.py", "torch",
                               BUILD / "bench/python/bench.so")
        self.assertEqual(said.count(": yes\n"), 5)

    def test_exit_while_a_model_runs(self):
        library("torch")
        self.run_python("-c", """if True:
            import asyncio, threading, torch, evgpu
            began, x = threading.Event(), torch.eye(300)

            def forever():
                while True:
                    x @ x
                    began.set()

            async def main():
                (await evgpu.open().__aenter__()).run(forever)
                await asyncio.to_thread(began.wait)
            asyncio.run(main())""")


class Example(unittest.TestCase):
    TEXTS = ["good film", "bad", "a good film " * 300, "", "\ufeffgood film"]

    def test_it_answers_as_the_model_does_and_refuses_what_it_must(self):
        torch, transformers, _ = map(library, ("torch", "transformers", "aiohttp"))
        vocabulary = "[PAD] [UNK] [CLS] [SEP] [MASK] a good bad film".split()
        tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(vocabulary)})
        model = transformers.BertForSequenceClassification(transformers.BertConfig(
            vocab_size=len(vocabulary), hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
            intermediate_size=16, initializer_range=1.0)).eval()
        with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
            for each in tokenizer, model:
                each.save_pretrained(folder)
            replies = self.ask(folder, [], [*map(str.encode, self.TEXTS), b"\xff", bytes(1 << 17)])
            self.assertEqual([status for status, _ in replies], [200] * 5 + [400, 413])
            for text, (_, scores) in zip(self.TEXTS, replies):
                tokens = tokenizer(text, truncation=True, max_length=512, return_tensors="pt")
                self.assertTrue(torch.allclose(model(**tokens).logits.softmax(-1)[0],
                                               torch.tensor(list(scores.values())), atol=1e-4))
            replies = self.ask(folder, ["--timeout=0", "--max-queued=1"], [b"good"] * 40)
            self.assertLessEqual({status for status, _ in replies} - {503}, {504})

    def ask(self, folder, options, bodies):
        async def post(session, body):
            async with session.post(f"http://127.0.0.1:{port}/classify", data=body) as reply:
                return reply.status, reply.ok and await reply.json()

        async def post_all():
            async with library("aiohttp").ClientSession() as session:
                return await asyncio.gather(*(post(session, body) for body in bodies))

        with subprocess.Popen([sys.executable, SOURCE / "examples/python/server.py", "--port=0",
                               "--device=cpu", f"--model={folder}", *options],
                              stdout=subprocess.PIPE, text=True) as server:
            try:
                port = re.search(r":(\d+),", server.stdout.readline())[1]
                replies = asyncio.run(post_all())
            finally:
                server.terminate()
        self.assertEqual(server.returncode, 0)
        return replies


if __name__ == "__main__":
    main()

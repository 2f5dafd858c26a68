#!/usr/bin/env python3
"""Serves an unchanged PyTorch text classifier with aiohttp, in batches and with deadlines.

    pip install ./bindings/python aiohttp torch transformers
    python3 examples/python/server.py
    curl -d 'A fine film.' http://127.0.0.1:8080/classify
"""

import argparse
import asyncio
import signal
import sys

import torch
from aiohttp import web
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import evgpu

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MAX_BODY = 64 << 10


async def serve(device: evgpu.Device, options: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model).to(device.name)
    most_tokens = min(tokenizer.model_max_length, model.config.max_position_embeddings)

    def classify(stream: evgpu.Stream | None, texts: list[str]) -> list[torch.Tensor]:
        """Runs off the loop. It only queues the download: evgpu awaits that before any reply."""
        with torch.inference_mode():
            tokens = tokenizer(texts, padding=True, truncation=True, max_length=most_tokens,
                               return_tensors="pt")
            scores = model(**tokens.to(device.name)).logits.softmax(-1)
            return list(scores.to("cpu", non_blocking=True))

    batcher = device.batcher(classify, max_items=32, max_queued=options.max_queued)
    await batcher.add("The first batch loads the model's kernels.")

    async def answer(request: web.Request) -> web.Response:
        try:
            text = (await request.read()).decode("utf-8-sig")
            # Texts of like length share a batch, which saves padding.
            scores = await batcher.add(text, timeout=options.timeout, cost=len(text) + 1,
                                       key=(len(text) // 64).bit_length())
        except UnicodeDecodeError:
            raise web.HTTPBadRequest(text="the body is not UTF-8\n") from None
        except TimeoutError:
            raise web.HTTPGatewayTimeout(text=f"no result within {options.timeout} s\n") from None
        except (evgpu.Overloaded, evgpu.DeviceLost) as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers={"Retry-After": "1"})
        return web.json_response({model.config.id2label[index]: score
                                  for index, score in enumerate(scores.tolist())})

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/classify", answer)
    runner = web.AppRunner(app, handler_cancellation=True)  # a client that leaves cancels its item
    await runner.setup()
    stopping: asyncio.Queue[evgpu.DeviceLost | None] = asyncio.Queue()
    device.on_lost(stopping.put_nowait)
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopping.put_nowait, None)
    try:
        await web.TCPSite(runner, options.host, options.port).start()
        print(f"listening on {options.host}:{runner.addresses[0][1]}, on {device.name}", flush=True)
        if loss := await stopping.get():
            raise loss  # only a new process gets the GPU back
    finally:
        await runner.cleanup()


async def main(options: argparse.Namespace) -> None:
    async with evgpu.open(options.device) as device:
        await serve(device, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", help="cuda:N or cpu (default: the first GPU, or else the CPU)")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--timeout", type=float, default=5, help="of a request, in seconds")
    parser.add_argument("--max-queued", type=int, default=1024, help="more requests get 503")
    try:
        asyncio.run(main(parser.parse_args()))
    except (evgpu.Error, OSError, ValueError) as error:
        sys.exit(f"server.py: {error}")

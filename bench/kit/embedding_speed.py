"""Times embedding-server on $EVGPU_DEVICE, beside sentence-transformers if this Python has it.

The model has random weights in the shape of all-MiniLM-L6-v2. The server is asked over loopback,
and its time includes reading its replies; sentence-transformers is called in this process. Both
tokenize, and both have to give the reference's vectors first."""

import argparse
import base64
import contextlib
import functools
import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import load
import numpy
import start
import tiny_model

Embed = Callable[[list[str]], Any]
OURS = "embedding-server"
TOLERANCES = {"single": 1e-4, "half": 1e-2}
PEER_BATCHES = (32, 128, 512)


def ask(port: int, texts: list[str]) -> Any:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, load.PATIENCE)) as link:
        link.request("POST", "/v1/embeddings",
                     json.dumps({"input": texts, "encoding_format": "base64"}))
        reply = json.load(link.getresponse())
    if "error" in reply:
        raise OSError(reply["error"]["message"])
    data = b"".join(base64.b64decode(entry["embedding"]) for entry in reply["data"])
    return numpy.frombuffer(data, "<f4").reshape(len(texts), -1)


def peers(model: Path, device: str, precision: str) -> dict[str, Embed]:
    try:
        import sentence_transformers
        import torch
    except ImportError as error:
        print(f"no sentence-transformers here: {error}")
        return {}
    if device != "cpu" and not torch.cuda.is_available():
        print("sentence-transformers is left out: its PyTorch sees no GPU")
        return {}
    peer = sentence_transformers.SentenceTransformer(str(model), device=device)
    peer = peer.half() if precision == "half" else peer
    return {f"sentence-transformers {sentence_transformers.__version__}, batch {size}":
            functools.partial(peer.encode, batch_size=size) for size in PEER_BATCHES}


def compare(title: str, contenders: dict[str, Embed], texts: list[str], calls: int,
            rounds: int) -> None:
    """They take turns in each round. The first two, in which graphs are captured, do not count."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(2 + rounds):
        for name, embed in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                embed(texts)
            times[name].append((time.perf_counter() - start) / calls)
    medians = {name: statistics.median(each[2:]) for name, each in times.items()}
    print(f"  {title}")
    for name, seconds in medians.items():
        print(f"    {name:44} {1000 * seconds:9.2f} ms {len(texts) / seconds:9.0f} texts a second")
    ours = medians.pop(OURS)
    if medians:
        print(f"    the server's speed is {min(medians.values()) / ours:.2f} times their best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("--quick", action="store_true", help="one small layer, and a few texts")
    args = parser.parse_args()
    device = os.environ.get("EVGPU_DEVICE", "cuda")
    # For the server alone: this process has read the variable already.
    os.environ["LD_LIBRARY_PATH"] = os.environ.get("KIT_LIBRARIES", "")
    shape = (32, 1, 32, 1) if args.quick else (384, 12, 1536, 6)
    count, calls, rounds = (4, 1, 1) if args.quick else (1024, 50, 5)

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "generated")
        reference = tiny_model.write(model, 1, *shape, max_length=256)
        short, mixed = ((load.make_texts(model, long) * 4)[:count] for long in (False, True))
        checked = short[:2] + mixed[:1]
        expected = reference.vectors(checked)
        for precision in ["single"] if device == "cpu" else TOLERANCES:
            with start.server(args.server, model, f"--device={device}",
                              f"--precision={precision}") as (port, _, described):
                print(f"{described}; {precision} precision; medians of {rounds} rounds")
                contenders: dict[str, Embed] = {OURS: functools.partial(ask, port)}
                contenders.update(peers(model, device, precision))
                for name, embed in contenders.items():
                    error = abs(embed(checked) - expected).max()
                    if not error <= TOLERANCES[precision]:
                        raise OSError(f"{name} is {error:g} from the reference")
                compare(f"{count} short texts at once", contenders, short, 1, rounds)
                compare(f"{count} mixed texts at once", contenders, mixed, 1, rounds)
                compare("one short text", contenders, short[:1], calls, rounds)


if __name__ == "__main__":
    try:
        main()
    except OSError as trouble:
        sys.exit(f"embedding_speed: {trouble}")

"""Starts embedding-server, shows which of some sentences are alike, and measures its rate."""

import argparse
import math
import sys
from pathlib import Path

import fetch
import load
import start

SENTENCES = ["How do I reset my password?", "The cat is asleep on the sofa.",
             "Shares fell sharply after the earnings report.",
             "I forgot my login and cannot get into my account.",
             "A kitten naps on the couch.", "The stock price dropped when profits were announced."]


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b)) / (math.hypot(*a) * math.hypot(*b))


def show_likeness(port: int, sentences: list[str]) -> None:
    vectors = load.embed(port, sentences)
    print("\nEach sentence, and the one that is most like it (cosine; 1 is the same):")
    for index, vector in enumerate(vectors):
        likeness, nearest = max((cosine(vector, other), sentences[at])
                                for at, other in enumerate(vectors) if at != index)
        print(f"\n  {sentences[index]}\n    {likeness:5.2f}  {nearest}")


def show_rate(port: int, model: Path, seconds: float) -> None:
    result = load.run(port, load.make_texts(model, mixed=False), seconds, connections=32)
    if result.others:
        raise OSError(f"{result.others} requests failed")
    print(f"\n32 connections, texts of 5 to 20 words: {result.rate:.0f} requests a second, "
          f"p50 {result.p50_ms:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run embed", description=__doc__)
    parser.add_argument("--server", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, help=f"a model's folder [fetches {fetch.MODEL}]")
    parser.add_argument("--seconds", type=float, default=2, help="of load [2]")
    parser.add_argument("sentence", nargs="*", help="one is compared with the demo's own")
    args = parser.parse_args()
    if not 0 < args.seconds <= 600:
        parser.error("--seconds takes a number above 0, up to 600")
    model = args.model or fetch.model(args.cache)
    with start.server(args.server, model) as (port, _, device):
        print(device)
        show_likeness(port, args.sentence + (SENTENCES if len(args.sentence) < 2 else []))
        show_rate(port, model, args.seconds)
    print(f"\nTo serve it yourself: {args.server} --model {model}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"embed: {error}")

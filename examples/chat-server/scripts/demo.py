"""Starts chat-server, streams an answer, and measures its rate alone and with 32 streams."""

import argparse
import sys
from pathlib import Path

import clients
import fetch
import start

QUESTION = "Write a short poem about the sea."


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run chat", description=__doc__)
    parser.add_argument("--server", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, help=f"a model's folder [fetches {fetch.CHAT_MODEL}]")
    parser.add_argument("--tokens", type=int, default=256, help="of the answer, at most [256]")
    parser.add_argument("question", nargs="*", help=f"[{QUESTION}]")
    args = parser.parse_args()
    question = " ".join(args.question) or QUESTION
    model = args.model or fetch.chat_model(args.cache)
    with start.server(args.server, model) as (port, _, device):
        print(f"{device}\n\n> {question}\n")
        answer = clients.ask(port, [{"role": "user", "content": question}], args.tokens,
                             lambda text: print(text, end="", flush=True))
        print(f"\n\n{answer.tokens} tokens", end="")
        if len(answer.times) > 1:
            print(f", {(answer.tokens - 1) / (answer.times[-1] - answer.times[0]):.0f} a second",
                  end="")
        print(flush=True)
        rate, _ = clients.run(port, 32, min(args.tokens, 48))
        print(f"32 streams at once: {rate:.0f} tokens a second, prompts included")
    print(f"\nTo serve it yourself: {args.server} --model {model}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"chat: {error}")

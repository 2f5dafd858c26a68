"""Compares chat-server on the CPU device with llama.cpp's server, both in 32-bit floats. On another
device it times chat-server alone, unless it is given a llama.cpp that is built for that.

Servers take turns in each round."""

import argparse
import contextlib
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import clients
import fetch
import start

OURS = "chat-server"
TARGETS = {32: 2.5, 1: 0.9}  # the least ratio, by streams
# The quickest that were found. Its cache keeps its default, which is half precision.
OPTIONS = (f"--threads {len(os.sched_getaffinity(0))} --parallel 32 --ctx-size 16384 "
           "--flash-attn on --no-mmap --cache-ram 0 --no-jinja --top-k 1 --no-kv-unified")


def find_peer(cache: Path) -> str | None:
    folder = cache / "llama.cpp"
    if not folder.exists() and shutil.which("micromamba"):
        print(f"installing llama.cpp into {folder}", file=sys.stderr, flush=True)
        if subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", str(folder),
                           "--channel", "conda-forge", "llama.cpp=*=cpu*"]).returncode:
            shutil.rmtree(folder, ignore_errors=True)
            raise OSError("micromamba cannot install llama.cpp")
    return shutil.which("llama-server", path=str(folder / "bin"))


def convert(model: Path, cache: Path) -> Path:
    file = cache / f"{model.name}.gguf"
    if file.exists():
        return file
    environment = dict(os.environ, PYTHONPATH=str(fetch.packages(cache / "gguf", "gguf")))
    if subprocess.run([sys.executable, "-B", Path(__file__).with_name("to_gguf.py"), model, file],
                      env=environment).returncode:
        raise OSError("the model cannot be converted for llama.cpp")
    return file


def wait_for(peer: "subprocess.Popen[bytes]", port: int) -> None:
    end = time.monotonic() + clients.PATIENCE
    while peer.poll() is None and time.monotonic() < end:
        with contextlib.suppress(OSError):
            clients.ask(port, clients.essay(0), 1)
            return
        time.sleep(0.1)
    raise OSError(f"this did not start: {peer.args!r}")


@contextlib.contextmanager
def llama_server(program: str, file: Path, options: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([program, "--model", str(file), "--host", "127.0.0.1", "--port",
                           str(port), "--offline", "--log-disable", *options.split()]) as peer:
        try:
            wait_for(peer, port)
            yield port
        finally:
            peer.terminate()


def warm_up(ports: dict[str, int]) -> None:
    """Also lets each of llama.cpp's slots keep the start that all prompts have."""
    ours = clients.ask(ports[OURS], clients.essay(0), 8).text
    for name, port in ports.items():
        if (text := clients.ask(port, clients.essay(0), 8).text) != ours:
            raise OSError(f"{name} answers {text!r}, not {ours!r}")
        clients.run(port, max(TARGETS), 2)


def compare(ports: dict[str, int], streams: int, tokens: int, rounds: int) -> bool:
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in ports}
    for turn in range(rounds):
        for name in list(ports)[::-1 if turn % 2 else 1]:
            rates[name].append(clients.run(ports[name], streams, tokens, (turn + 1) * streams))
    medians: dict[str, tuple[float, float]] = {}
    print(f"\n{f'Tokens a second, {streams} at once':36} {'with prompts':>32} {'decoding':>10}")
    for name, each in rates.items():
        whole, decoding = zip(*each)
        medians[name] = statistics.median(whole), statistics.median(decoding)
        print(f"  {name:34} {f'{medians[name][0]:.1f} [{min(whole):.1f} to {max(whole):.1f}]':>32} "
              f"{medians[name][1]:10.1f}")
    ours = medians.pop(OURS)
    if not medians:
        return True
    ratios = [mine / max(*others, 1e-9) for mine, *others in zip(ours, *medians.values())]
    met: bool = ratios[0] >= TARGETS[streams]
    print(f"  {'ratio to the best other':34} {ratios[0]:32.2f} {ratios[1]:10.2f}\n"
          f"  target {TARGETS[streams]}, with prompts: {'met' if met else 'MISSED'}", flush=True)
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./run chat-bench", description=__doc__)
    parser.add_argument("--server", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help="[cpu]")
    parser.add_argument("--tokens", type=int, default=64, help="of each answer [64]")
    parser.add_argument("--rounds", type=int, default=3, help="[3]")
    parser.add_argument("--llama-server", metavar="PROGRAM",
                        help="[conda-forge's, if micromamba is there to install it]")
    parser.add_argument("--shape", action="append", metavar="OPTIONS",
                        help="more for llama-server; each of these gets a server")
    args = parser.parse_args()
    if not (8 <= args.tokens <= 400 and 1 <= args.rounds <= 100):
        parser.error("--tokens takes 8 to 400, and --rounds 1 to 100")
    model = fetch.chat_model(args.cache)
    peer = args.llama_server or (find_peer(args.cache) if args.device == "cpu" else None)

    with contextlib.ExitStack() as stack:
        port, _, device = stack.enter_context(
            start.server(args.server, model, f"--device={args.device}"))
        ports = {OURS: port}
        for shape in args.shape or [""] if peer else []:
            ports[f"llama.cpp {shape}"] = stack.enter_context(
                llama_server(str(peer), convert(model, args.cache), f"{OPTIONS} {shape}"))
        warm_up(ports)
        print(f"{device}; {fetch.CHAT_MODEL}; answers of {args.tokens} tokens; median of "
              f"{args.rounds} rounds [least to most]")
        if not peer:
            print("llama.cpp is left out: give --llama-server, or for the CPU install micromamba")
        met = [compare(ports, streams, args.tokens, args.rounds) for streams in TARGETS]
    return all(met)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except OSError as error:
        sys.exit(f"chat-bench: {error}")

"""Compares embedding-server on the CPU device with mosec on onnxruntime, then overloads it.

Servers take turns in each round. mosec runs in several shapes, and each row takes its best."""

import argparse
import contextlib
import math
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import fetch
import load
import start

ONNX = "onnx/model.onnx"
PACKAGES = ("mosec", "onnxruntime", "tokenizers<1", "numpy")
OURS = "embedding-server"
CORES = len(os.sched_getaffinity(0))
SHAPES = [(CORES, 1, 1), (CORES, 1, 8), (CORES, 1, 16), (1, CORES, 1)]  # workers, threads, batch
OVERLOAD, DEADLINE_MS = 5, {"short": 100, "mixed": 500}


def wait_for(peer: "subprocess.Popen[bytes]", port: int) -> None:
    end = time.monotonic() + load.PATIENCE
    while peer.poll() is None and time.monotonic() < end:
        with contextlib.suppress(OSError):
            load.embed(port, "ready")
            return
        time.sleep(0.1)
    raise OSError("mosec did not start")


@contextlib.contextmanager
def mosec(packages: Path, model: Path, shape: tuple[int, int, int]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # mosec looks for its own program in the user base's bin.
    environment = dict(os.environ, PYTHONPATH=str(packages), PEER_MODEL=str(model), PEER_ONNX=ONNX,
                       PYTHONUSERBASE=str(packages), OPENBLAS_NUM_THREADS="1",
                       PEER_SHAPE=" ".join(map(str, shape)), TOKENIZERS_PARALLELISM="false")
    command = [sys.executable, str(Path(__file__).with_name("mosec_peer.py")), "--address",
               "127.0.0.1", "--port", str(port), "--timeout", "60000", "--log-level", "error"]
    with subprocess.Popen(command, env=environment) as peer:
        try:
            wait_for(peer, port)
            yield port
        finally:
            peer.terminate()


def check_agreement(ports: dict[str, int], texts: list[str]) -> None:
    for text in texts:
        ours = load.embed(ports[OURS], text)[0]
        for name, port in ports.items():
            if not all(abs(a - b) <= 1e-4 for a, b in zip(ours, load.embed(port, text)[0])):
                raise OSError(f"{name} gives another vector for \"{text}\"")


def measure(ports: dict[str, int], texts: list[str], connections: int, seconds: float,
            rounds: int) -> dict[str, list[load.Result]]:
    results: dict[str, list[load.Result]] = {name: [] for name in ports}
    for turn in range(rounds):
        for name in list(ports)[::-1 if turn % 2 else 1]:
            result = load.run(ports[name], texts, seconds, connections, warm_up=seconds / 5)
            if result.others:
                raise OSError(f"{name} failed {result.others} requests")
            results[name].append(result)
    return results


def report(title: str, results: dict[str, list[load.Result]],
           figure: Callable[[load.Result], float], target: float) -> bool:
    """A target above 1 is a least ratio, and one below 1 a greatest."""
    figures = {name: [figure(each) for each in runs] for name, runs in results.items()}
    medians = {name: statistics.median(each) for name, each in figures.items()}
    print(f"\n{title}")
    for name, each in figures.items():
        print(f"  {name:48} {medians[name]:8.2f}  [{min(each):.2f} to {max(each):.2f}]")
    ours = medians.pop(OURS)
    if not medians:
        return True
    best = (max if target > 1 else min)(medians.values())
    if not 0 < best < math.inf:
        raise OSError("mosec answered nothing within a turn; give more --seconds")
    ratio = ours / best
    met = ratio >= target if target > 1 else ratio <= target
    print(f"  ratio to mosec's best: {ratio:.2f}; target {target}: {'met' if met else 'MISSED'}",
          flush=True)
    return met


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def overload(server: str, model: Path, kind: str, seconds: float) -> bool:
    """In tokens, so that passing over the long texts would not look like a gain."""
    texts, deadline = load.make_texts(model, kind == "mixed"), DEADLINE_MS[kind]
    with start.server(server, model, "--device=cpu") as (port, _, _):
        calm = load.run(port, texts, seconds / 2, connections=32)
    if not calm.rate:
        raise OSError("nothing was answered within a turn; give more --seconds")
    with start.server(server, model, "--device=cpu",
                      f"--deadline-ms={deadline}") as (port, pid, _):
        memory: list[float] = []
        early = threading.Timer(1 + seconds / 4, lambda: memory.append(resident_mib(pid)))
        early.start()
        storm = load.run(port, texts, seconds, arrivals=OVERLOAD * calm.rate, warm_up=1)
        early.join()
        memory.append(resident_mib(pid))
    in_time = sum(tokens for tokens, latency in zip(storm.tokens, storm.latencies)
                  if latency <= deadline / 1000)
    ratio = in_time / storm.seconds / (sum(calm.tokens) / calm.seconds)
    met = ratio >= 0.8 and memory[1] <= 1.05 * memory[0]
    print(f"\n{OVERLOAD} times capacity, {kind} texts, --deadline-ms {deadline}\n"
          f"  {OVERLOAD * calm.rate:.0f} arrivals a second; {storm.unsent} found no connection\n"
          f"  resident memory: {memory[0]:.0f} MiB early on, {memory[1]:.0f} MiB at the end\n"
          f"  answered in time: {ratio:.2f} of capacity; target 0.8, in flat memory: "
          f"{'met' if met else 'MISSED'}", flush=True)
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./run embed-bench", description=__doc__)
    parser.add_argument("--server", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cache", required=True, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, default=3, help="of each turn [3]")
    parser.add_argument("--rounds", type=int, default=3, help="[3]")
    parser.add_argument("--no-mosec", action="store_true", help="measure embedding-server alone")
    args = parser.parse_args()
    if not (0.1 <= args.seconds <= 60 and 1 <= args.rounds <= 100):
        parser.error("--seconds takes 0.1 to 60, and --rounds 1 to 100")
    model = fetch.model(args.cache, () if args.no_mosec else (ONNX,))
    short, mixed = load.make_texts(model, False), load.make_texts(model, True)

    with contextlib.ExitStack() as stack:
        port, _, device = stack.enter_context(
            start.server(args.server, model, "--device=cpu"))
        ports = {OURS: port}
        for shape in [] if args.no_mosec else SHAPES:
            packages = fetch.packages(args.cache / "mosec", *PACKAGES)
            name = "mosec: workers {}, threads each {}, batch {}".format(*shape)
            ports[name] = stack.enter_context(mosec(packages, model, shape))
        check_agreement(ports, short[:3] + mixed[:3])
        print(f"{device}; {fetch.MODEL}; median of {args.rounds} rounds [least to most]")
        met = [report(f"Requests a second: 32 connections, {kind} texts",
                      measure(ports, texts, 32, args.seconds, args.rounds),
                      lambda result: result.rate, target)
               for kind, texts, target in (("short", short, 1.5), ("mixed", mixed, 1.3))]
        met.append(report("p50 in ms: 1 connection, short texts",
                          measure(ports, short, 1, args.seconds / 3, args.rounds),
                          lambda result: result.p50_ms, 0.7))
    return all(met + [overload(args.server, model, kind, 3 * args.seconds) for kind in DEADLINE_MS])


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except OSError as error:
        sys.exit(f"embed-bench: {error}")

"""Loads a server on loopback from one thread."""

import contextlib
import json
import math
import random
import re
import select
import socket
import statistics
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE = 60  # seconds without any reply, after which a load gives up
MAX_CONNECTIONS = 480


def embed(port: int, texts: str | list[str]) -> list[list[float]]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = json.dumps({"input": texts}).encode()
    with direct.open(f"http://127.0.0.1:{port}/v1/embeddings", body, PATIENCE) as reply:
        return [entry["embedding"] for entry in json.load(reply)["data"]]


def make_texts(model: Path, mixed: bool) -> list[str]:
    """Random whole words of the vocabulary, so a token each. Short texts have 5 to 20; mixed ones
    are log-normal around 40, up to 250. Each 32 have the same lengths, in another order, so that a
    slow server and a fast one get the same mix."""
    vocabulary = json.loads((model / "tokenizer.json").read_text("utf-8-sig"))["model"]["vocab"]
    words = [word for word in vocabulary if word.isascii() and word.isalpha()][:8000]
    rng, spread = random.Random(1), statistics.NormalDist(math.log(40), 1)
    lengths = [min(250, round(math.exp(spread.inv_cdf((i + 0.5) / 32)))) if mixed else 5 + i % 16
               for i in range(32)]
    return [" ".join(rng.choices(words, k=length))
            for _ in range(8) for length in rng.sample(lengths, 32)]


@dataclass
class Result:
    """Of the requests that ended with 200 after the warm-up. Replies come a batch at a time, so the
    time runs from the last one before that to the last one that counts."""
    first: float
    last: float = math.inf
    latencies: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    others: int = 0  # those that ended with another status
    unsent: int = 0  # arrivals that found every connection busy

    @property
    def seconds(self) -> float:
        return self.last - self.first

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def p50_ms(self) -> float:
        return 1000 * statistics.median(self.latencies or [math.inf])


class Connection:
    def __init__(self, port: int):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.sent_at, self.tokens = b"", 0.0, 0

    def send(self, request: tuple[bytes, int]) -> None:
        self.input, self.sent_at, self.tokens = b"", time.perf_counter(), request[1]
        self.socket.sendall(request[0])

    def status(self) -> int:
        """Reads what has come. Gives 0 until the reply is whole."""
        data = self.socket.recv(65536)
        if not data:
            raise OSError("the server closed a connection")
        self.input += data
        head, ended, body = self.input.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        return int(head[9:12]) if ended and length and len(body) >= int(length[1]) else 0


def make_request(text: str) -> tuple[bytes, int]:
    """As the openai client sends it, with its count of tokens."""
    body = json.dumps({"input": text, "model": "any", "encoding_format": "base64"})
    return (f"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}").encode(), len(text.split()) + 2


def run(port: int, texts: list[str], seconds: float, connections: int = MAX_CONNECTIONS,
        arrivals: float = 0, warm_up: float = 0.5) -> Result:
    """Keeps the connections busy or, given arrivals a second, sends that many whatever the server
    does. Then waits for every reply, so that the server is idle afterwards."""
    requests, sent = [make_request(text) for text in texts], 0
    with contextlib.ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        idle = [Connection(port) for _ in range(connections)]
        by_fd = {stack.enter_context(each.socket).fileno(): each for each in idle}
        for fd in by_fd:
            poller.register(fd, select.EPOLLIN)
        now = start = last_reply = time.perf_counter()
        begin, end, result = start + warm_up, start + warm_up + seconds, Result(start)
        while now < end or len(idle) < connections:
            due = int((now - start) * arrivals) - sent if arrivals else len(idle)
            for _ in range(due if now < end else 0):
                if idle:
                    idle.pop().send(requests[sent % len(requests)])
                else:
                    result.unsent += 1
                sent += 1
            for fd, _ in poller.poll(0.002 if arrivals else 1):
                connection = by_fd[fd]
                if status := connection.status():
                    last_reply = time.perf_counter()
                    idle.append(connection)
                    if last_reply < begin and status == 200:
                        result.first = last_reply
                    elif last_reply < end and status == 200:
                        result.last = last_reply
                        result.latencies.append(last_reply - connection.sent_at)
                        result.tokens.append(connection.tokens)
                    elif begin <= last_reply < end:
                        result.others += 1
            now = time.perf_counter()
            if now - last_reply > PATIENCE:
                raise OSError(f"the server has not replied for {PATIENCE} seconds")
    return result

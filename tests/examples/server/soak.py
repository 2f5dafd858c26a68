"""Offers a server four times the load that it can take, with hang-ups, deadlines and bad bodies
mixed in, and judges every reply. It measures capacity first, then sends on a seeded schedule."""

import asyncio
import collections
import os
import random
import socket
import statistics
import struct
import time
from pathlib import Path

import pictures
from harness import PATIENCE, request_bytes

OVERLOAD = 4
MAX_CLIENTS = 400
OPTIONS = dict(max_requests=32, max_body="256K", max_pixels="4M", max_memory="64M")

# How many in 100 requests are of each kind.
MIX = {"good": 72, "deadline": 8, "leaves waiting": 6, "leaves sending": 3, "leaves reading": 3,
       "cut off": 3, "not a JPEG": 2, "too many pixels": 2, "too large": 1}
REFUSALS = {"deadline": (504, b"deadline"), "cut off": (400, b"cannot be decoded"),
            "not a JPEG": (415, b"not a JPEG"), "too many pixels": (413, b"pixels"),
            "too large": (413, b"too many bytes")}

Case = collections.namedtuple("Case", "jpeg query thumbnail")
Sample = collections.namedtuple("Sample", "resident descriptors")


def make_cases(server, shrink):
    """Each thumbnail is checked here once; under load it must be the same, byte for byte."""
    def photo(width, seed):
        return pictures.blobs(width // shrink, width * 3 // 4 // shrink, seed)

    cases = []
    for jpeg, size in [(pictures.encode(photo(1024, 1)), (32, 24)),
                       (pictures.with_orientation(pictures.encode(photo(1200, 2)), 6), (45, 60)),
                       (pictures.encode(photo(800, 3), progressive=True), (60, 45)),
                       (pictures.encode(photo(1280, 4).convert("L")), (48, 36))]:
        query = f"quality=100&width={size[0]}"
        thumbnail = server.post(jpeg, query).body
        pictures.check(thumbnail, jpeg, size)
        cases.append(Case(jpeg, query, thumbnail))
    return cases


class Soak:
    def __init__(self, server, seed, shrink=1):
        self.server = server
        self.chance = random.Random(seed)
        self.cases = make_cases(server, shrink)
        self.idle = []
        self.outcomes = collections.Counter()
        self.samples = []
        self.latency = 0.0

    def sample(self):
        process = Path(f"/proc/{self.server.process.pid}")
        pages = int((process / "statm").read_text().split()[1])
        return Sample(pages * os.sysconf("SC_PAGESIZE"), len(os.listdir(process / "fd")))

    def make_request(self, kind, case, fraction):
        query, body = case.query, case.jpeg
        if kind == "deadline":
            query += f"&deadline_ms={1 + int(fraction * 2000 * self.latency)}"
        elif kind == "cut off":
            body = body[:int(len(body) * (0.5 + fraction / 3))]
        elif kind == "not a JPEG":
            body = body[1:]
        elif kind == "too many pixels":
            body = pictures.claiming_size(pictures.SMALL, 30000, 30000)
        elif kind == "too large":
            body = body.ljust(262145 + int(fraction * 200000))
        request = request_bytes("POST", f"/thumbnail?{query}", body)
        return request[:int(len(request) * fraction)] if kind == "leaves sending" else request

    @staticmethod
    def judge(kind, case, status, head, body):
        if status == 503:
            right = b"Retry-After: 1\r\n" in head and (b"too many" in body or b"no room" in body)
        elif status == 200:
            right = kind in ("good", "deadline") and body == case.thumbnail
        else:
            right = kind in REFUSALS and status == REFUSALS[kind][0] and REFUSALS[kind][1] in body
        assert right, f'a "{kind}" request got {head} {body[:200]}'

    async def exchange(self, kind, case, fraction=0.0):
        if self.idle:
            reader, writer = self.idle.pop()
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        writer.write(self.make_request(kind, case, fraction))
        if kind.startswith("leaves"):
            if kind == "leaves waiting":
                await asyncio.sleep(fraction * self.latency)
            elif kind == "leaves reading":
                await reader.readexactly(1)
            if int(fraction * 1000) % 2:
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                                           struct.pack("ii", 1, 0))
            writer.transport.abort()
            return "left"
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.split(b"Content-Length:")[1].split()[0]))
        status = int(head.split()[1])
        self.judge(kind, case, status, head, body)
        if b"Connection: close" in head:
            writer.close()
        else:
            self.idle.append((reader, writer))
        return status

    async def measure_capacity(self, count):
        """As many clients as the server admits, each sending as soon as it has its reply."""
        clients = OPTIONS["max_requests"]
        cases = [self.cases[n % len(self.cases)] for n in range(count)]

        async def client():
            while cases:
                assert await self.exchange("good", cases.pop()) == 200

        start = time.monotonic()
        await asyncio.wait_for(asyncio.gather(*(client() for _ in range(clients))), 5 * PATIENCE)
        self.capacity = count / (time.monotonic() - start)
        self.latency = clients / self.capacity

    async def overload(self, count):
        """The good requests alone come at OVERLOAD times capacity."""
        rate = OVERLOAD * self.capacity * 100 / MIX["good"]
        places, tasks, errors = asyncio.Semaphore(MAX_CLIENTS), set(), []

        async def one(*request):
            try:
                self.outcomes[await asyncio.wait_for(self.exchange(*request), PATIENCE)] += 1
            except Exception as error:
                errors.append(error)
            finally:
                places.release()
                tasks.discard(asyncio.current_task())

        start = due = time.monotonic()
        kinds = self.chance.choices(list(MIX), list(MIX.values()), k=count)
        for number, kind in enumerate(kinds):
            due += self.chance.expovariate(rate)
            if due > time.monotonic():
                await asyncio.sleep(due - time.monotonic())
            await places.acquire()
            if errors:
                break
            tasks.add(asyncio.create_task(
                one(kind, self.chance.choice(self.cases), self.chance.random())))
            if number % (count // 200) == 0:
                self.samples.append(self.sample())
        self.seconds = time.monotonic() - start
        self.offered = kinds.count("good") / self.seconds
        await asyncio.gather(*tasks)
        if errors:
            raise errors[0]

    async def run(self, count):
        try:
            for _ in ("to warm up", "to measure"):
                await self.measure_capacity(max(OPTIONS["max_requests"], count // 50))
            await self.overload(count)
        finally:
            for _, writer in self.idle:
                writer.close()

    def by_quarter(self, field):
        values = [getattr(sample, field) for sample in self.samples]
        size = len(values) // 4
        return [statistics.median(values[n * size:(n + 1) * size]) for n in range(4)]

    def report(self):
        resident = ", ".join(f"{value / 2**20:.1f}" for value in self.by_quarter("resident"))
        return (f"{self.server.banner.splitlines()[0]}\n"
                f"capacity {self.capacity:.0f}/s; good requests offered {self.offered:.0f}/s "
                f"({self.offered / self.capacity:.2f} times) for {self.seconds:.0f} s; "
                f"served {self.outcomes[200] / self.seconds:.0f}/s\n"
                f"outcomes {dict(sorted(self.outcomes.items(), key=str))}\n"
                f"median by quarter: resident MiB {resident}; "
                f"descriptors {self.by_quarter('descriptors')}")

"""Times ucx_perftest or NIXL between two processes, over TCP. evgpu-bench holds this text, and runs
it as: python3 -c TEXT WAY SIZE PAGES DEPTH SECONDS

Both listen for anybody, so they run in a network namespace that has only loopback. The last line is
"figures: TRANSFERS_A_SECOND CPU_PERCENT", or "unavailable: WHY".
"""
import ctypes
import fcntl
import importlib
import importlib.util
import math
import mmap
import multiprocessing
import os
import random
import shutil
import socket
import struct
import subprocess
import sys
import time
import types
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1
PR_SET_PDEATHSIG, SIGKILL = 1, 9
PERFTEST_PORT = 13337
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass
class Load:
    way: list[str]  # the program, and the words that choose among its ways
    size: int
    pages: int
    depth: int
    seconds: float


def unavailable(why: str) -> NoReturn:
    print(f"unavailable: {why}")
    sys.exit(0)


def isolate() -> None:
    if LIBC.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        unavailable(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def die_with_parent() -> None:
    LIBC.prctl(PR_SET_PDEATHSIG, SIGKILL)


def time_perftest(load: Load) -> tuple[float, float]:
    if not shutil.which("ucx_perftest"):
        unavailable("ucx_perftest is not installed")
    count = math.ceil(load.seconds * 4e9 / load.size)
    with subprocess.Popen(["ucx_perftest", "-p", str(PERFTEST_PORT)], stdout=subprocess.DEVNULL,
                          preexec_fn=die_with_parent) as server:
        try:
            while f":{PERFTEST_PORT:04X} " not in Path("/proc/self/net/tcp").read_text():
                if server.poll() is not None:
                    sys.exit("ucx_perftest did not listen")
                time.sleep(0.005)
            said = subprocess.run(
                ["ucx_perftest", "127.0.0.1", "-p", str(PERFTEST_PORT), "-t", "tag_bw", "-e", "-f",
                 "-E", load.way[1], "-s", str(load.size), "-n", str(count), "-w", "2"],
                stdout=subprocess.PIPE, text=True, check=True, preexec_fn=die_with_parent).stdout
        finally:
            server.kill()
    mib_a_second = float(said.split()[-3])
    return mib_a_second * 2**20 / load.size, math.nan


def load_nixl() -> Any:
    """Its compiled module alone: the package around that imports PyTorch."""
    for name in ("nixl_cu13", "nixl_cu12"):
        if spec := importlib.util.find_spec(name):
            package = sys.modules[name] = types.ModuleType(name)
            package.__path__ = list(spec.submodule_search_locations or [])
            return importlib.import_module(f"{name}._bindings")
    unavailable(f"NIXL is not installed for {sys.executable} (pip: numpy and nixl-cu13)")


class Agent:
    """One side, with registered memory of twice the size, in which its pages lie scattered."""

    def __init__(self, nixl: Any, load: Load, name: str, pipe: Connection) -> None:
        config = nixl.nixlAgentConfig()
        config.useProgThread = "thread" in load.way
        self.agent = nixl.nixlAgent(name, config)
        self.agent.createBackend("UCX", {})
        room = 2 * load.size * load.depth
        self.memory = mmap.mmap(-1, room, mmap.MAP_PRIVATE)
        self.memory.write(name[:1].encode() * room)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.agent.registerMem(nixl.nixlRegDList(nixl.DRAM_SEG, [(self.base, room, 0, "")]), [])
        page, count = load.size // load.pages, load.pages * load.depth
        self.pages = [(self.base + place * page, page, 0)
                      for place in random.Random(name).sample(range(2 * count), count)]
        pipe.send((self.agent.getLocalMD(), self.pages))
        metadata, self.other_pages = pipe.recv()
        self.other = self.agent.loadRemoteMD(metadata)


def serve_nixl(nixl: Any, load: Load, pipe: Connection) -> None:
    die_with_parent()
    side = Agent(nixl, load, "target", pipe)
    while "thread" not in load.way:
        side.agent.getNotifs({}, [])  # which makes progress
    pipe.recv()


def time_nixl(load: Load) -> tuple[float, float]:
    nixl = load_nixl()
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve_nixl, args=(nixl, load, other_end),
                                                daemon=True).start()
    other_end.close()
    side = Agent(nixl, load, "initiator", pipe)
    post, ask, under_way = side.agent.postXferReq, side.agent.getXferStatus, nixl.NIXL_IN_PROG
    requests = [side.agent.createXferReq(
        nixl.NIXL_READ if "read" in load.way else nixl.NIXL_WRITE,
        nixl.nixlXferDList(nixl.DRAM_SEG, side.pages[first:first + load.pages]),
        nixl.nixlXferDList(nixl.DRAM_SEG, side.other_pages[first:first + load.pages]),
        side.other, "", []) for first in range(0, len(side.pages), load.pages)]

    def run(until: float) -> int:
        count = len(requests)
        for request in requests:
            post(request, "")
        while time.monotonic() < until:
            for request in requests:
                if ask(request) != under_way:
                    post(request, "")
                    count += 1
        for request in requests:
            while ask(request) == under_way:
                pass
        return count

    run(0)
    start, cpu_start = time.monotonic(), time.process_time()
    if "idle" in load.way:
        time.sleep(load.seconds)
    count = 1 if "idle" in load.way else run(start + load.seconds)
    seconds = time.monotonic() - start
    return count / seconds, (time.process_time() - cpu_start) / seconds * 100


def main() -> None:
    way, size, pages, depth, seconds = sys.argv[1:]
    load = Load(way.split(), int(size), int(pages), int(depth), float(seconds))
    isolate()
    os.environ.update(UCX_TLS="tcp", UCX_NET_DEVICES="lo")
    if "tuned" in load.way:  # as evgpu has them
        os.environ.update(UCX_TCP_TX_SEG_SIZE="256k", UCX_TCP_RX_SEG_SIZE="256k")
    rate, cpu = (time_nixl if load.way[0] == "nixl" else time_perftest)(load)
    print(f"figures: {rate} {cpu}", flush=True)
    os._exit(0)  # NIXL's destructors would wait for the other side


if __name__ == "__main__":
    main()

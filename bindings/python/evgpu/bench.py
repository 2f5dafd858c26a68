"""python -m evgpu.bench: evgpu-bench's run, sweep and goodput, for a coroutine.

The file that --work names has an async generator, which yields the coroutine function to load:

    async def work(device, *args):
        async def request(number, timeout):
            await device.run(model, images, timeout=timeout)
        yield request

timeout is what is left of the request's deadline, in seconds, or None."""

import asyncio
import contextlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

from . import _bench
from ._core import Overloaded
from ._device import Device

USAGE = "usage: python -m evgpu.bench [run|sweep|goodput] --work FILE [OPTION ...] [ARG ...]"


def fail(why: str) -> NoReturn:
    sys.stdout.flush()
    _bench.fail(why.encode(errors="backslashreplace"))


class Driver:
    """What the load generator calls. But for help() and dump(), that is in a trial's process, so
    the parent never imports the work or starts a driver."""

    request: Callable[[int, float | None], Awaitable[object]]

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.tasks: dict[int, asyncio.Task[None]] = {}  # the loop's own references are weak
        self.stack = contextlib.AsyncExitStack()

    def help(self, options: str) -> None:
        print(USAGE, __doc__, options, sep="\n\n", end="", flush=True)

    def dump(self, report: object) -> bytes:
        return json.dumps(report, indent=2).encode()

    def failed(self, error: BaseException) -> NoReturn:
        traceback.print_exception(error)
        fail(f"{type(error).__name__}: {error}")

    def identify(self, name: bytes | None) -> tuple[str, str]:
        async def ask() -> tuple[str, str]:
            async with Device(None if name is None else os.fsdecode(name)) as device:
                return device.name, device.description
        return asyncio.run(ask())

    def load(self, file: bytes) -> None:
        """As python runs a script, but not as __main__. The file may set the loop's policy."""
        path = Path(os.fsdecode(file)).resolve()
        loader = importlib.machinery.SourceFileLoader("evgpu_work", str(path))
        spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
        assert spec
        module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))
        sys.dont_write_bytecode = True
        loader.exec_module(module)
        if not inspect.isasyncgenfunction(getattr(module, "work", None)):
            fail("it needs an \"async def work(device, *args)\" that yields: see --help")
        self.work = contextlib.asynccontextmanager(module.work)
        self.loop = asyncio.new_event_loop()

    def unload(self) -> None:
        self.loop.close()
        sys.stdout.flush()

    def watch(self, fd: int, watch: int) -> None:
        self.loop.add_reader(fd, _bench.readable, watch)

    def unwatch(self, fd: int) -> None:
        self.loop.remove_reader(fd)

    def run(self) -> None:
        self.loop.run_forever()

    def stop(self) -> None:
        self.loop.stop()

    def open(self, name: str, wait: int, args: list[str]) -> None:
        async def enter() -> None:
            device = await self.stack.enter_async_context(Device(name, wait=wait))
            self.request = await self.stack.enter_async_context(self.work(device, *args))
        self.loop.run_until_complete(enter())
        if not callable(self.request):
            fail(f"work() has to yield a coroutine function, not {self.request!r}")

    def close(self) -> None:
        self.loop.run_until_complete(self.stack.aclose())

    def submit(self, job: int, deadline: float) -> None:
        self.tasks[job] = self.loop.create_task(self.serve(job, deadline))

    async def serve(self, job: int, deadline: float) -> None:
        served = False
        try:
            timeout = max(deadline - time.monotonic(), 1e-6) if deadline else None
            await self.request(next(self.numbers), timeout)
            served = True
        except BaseException as error:
            if not (deadline and isinstance(error, TimeoutError | Overloaded)):
                self.failed(error)
        _bench.ended(job, served)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would not run until the end.
    sys.exit(_bench.main(Driver(), list(map(os.fsencode, sys.argv))))

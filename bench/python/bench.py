#!/usr/bin/env python3
"""Times the package beside asyncio.to_thread() doing the same, in interleaved rounds, on the device
that $EVGPU_DEVICE names. Needs NumPy, and uvloop for its row. Exits with 3 if a target is short."""

import argparse
import asyncio
import contextlib
import ctypes
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from ctypes import byref, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

import numpy

import evgpu
from evgpu import _cuda, _kernels

WORDS = 256
Work = Callable[[], Awaitable[object]]
short = []


def report(work: str, device: evgpu.Device, figures: str, target: str, met: bool) -> None:
    """In the columns that the GPU kit reads."""
    print(work, device.description.partition(";")[0], target, figures, "met" if met else "short",
          sep="   ", flush=True)
    if not met:
        short.append(work)


class Driver(_cuda.Gpu):
    """The peer's side on CUDA: the same kernels, through the driver."""

    def __init__(self, device: evgpu.Device) -> None:
        super().__init__(int(device.name.removeprefix("cuda:")))
        description: Any = _kernels.prepare(str(options.kernels.absolute()), [], [], True)[0]
        image = c_void_p.from_address(description + 8 + ctypes.sizeof(c_void_p))
        self.module = c_void_p()
        self.in_context("cuModuleLoadData", byref(self.module), image)

    def launcher(self, name: bytes, threads: int, stream: int, arg: Any) -> Callable[[], None]:
        kernel, args = c_void_p(), (c_void_p * 1)(ctypes.addressof(arg))
        self.in_context("cuModuleGetFunction", byref(kernel), self.module, name)
        return lambda: self.check("cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, 0,
                                  c_void_p(stream), args, None)


def arrays(device: evgpu.Device) -> tuple[Any, Any]:
    """Pinned, for both sides."""
    given, taken = (numpy.frombuffer(device.buffer(4 * WORDS, host=True), numpy.uint32)
                    for _ in range(2))
    given[:] = 21
    return given, taken


def by_evgpu(device: evgpu.Device, twice: evgpu.Kernel, given: Any, taken: Any) -> Work:
    def work() -> Awaitable[None]:
        chain = device.chain()
        x = chain.scratch(4 * WORDS)
        chain.copy(x, given)
        chain.launch(twice, 1, WORDS, x)
        chain.copy(taken, x)
        return chain.submit()

    return work


def by_numpy(given: Any, taken: Any) -> Work:
    x = numpy.empty_like(given)

    def blocking() -> None:
        x[:] = given
        numpy.add(x, x, out=x)
        taken[:] = x

    return lambda: asyncio.to_thread(blocking)


def by_driver(driver: Driver, given: Any, taken: Any) -> Work:
    x, size, stream = c_void_p(), c_size_t(4 * WORDS), driver.new_stream(0)
    source, target, handle = map(c_void_p, (given.ctypes.data, taken.ctypes.data, stream))
    driver.in_context("cuMemAlloc_v2", byref(x), size)
    launch = driver.launcher(b"twice", WORDS, stream, x)

    def blocking() -> None:
        driver.check("cuCtxSetCurrent", driver.context)
        driver.check("cuMemcpyHtoDAsync_v2", x, source, size, handle)
        launch()
        driver.check("cuMemcpyDtoHAsync_v2", target, x, size, handle)
        driver.check("cuStreamSynchronize", handle)

    return lambda: asyncio.to_thread(blocking)


async def closed_loop(works: list[Work]) -> tuple[float, float]:
    """Awaits a second, and the process's CPU seconds for each."""
    count, going = 0, True

    async def task(work: Work) -> None:
        nonlocal count
        while going:
            await work()
            count += 1

    began, cpu = time.perf_counter(), time.process_time()
    tasks = asyncio.gather(*map(task, works))
    await asyncio.sleep(options.seconds)
    going = False
    await tasks
    return count / (time.perf_counter() - began), (time.process_time() - cpu) / count


async def small_chains(loop: str, tasks: int, target: float, cpu_target: float | None) -> None:
    async with evgpu.open() as device:
        twice = (await device.load(options.kernels))["twice"]
        driver = None if device.name == "cpu" else Driver(device)
        mine, theirs = ([arrays(device) for _ in range(tasks)] for _ in range(2))
        sides = ([by_evgpu(device, twice, *pair) for pair in mine],
                 [by_driver(driver, *pair) if driver else by_numpy(*pair) for pair in theirs])
        rounds = [[await closed_loop(side) for side in sides] for _ in range(options.rounds + 1)]
        del rounds[0]  # which warms up
        if not all((taken == 42).all() for _, taken in mine + theirs):
            sys.exit("a result is wrong")
        rate, cpu = (statistics.median(own[i] / peer[i] for own, peer in rounds) for i in range(2))
        own, peer = (statistics.median(each[i][0] for each in rounds) / 1000 for i in range(2))
        report(f"Copy, launch, copy of 1 KiB; {tasks} at once on {loop}", device,
               f"{own:.0f}k against {peer:.0f}k a second: {rate:.2f} times, "
               f"for {cpu:.2f} of the CPU",
               f"{target} times" + (f", for {cpu_target}" if cpu_target else ""),
               rate >= target and cpu <= (cpu_target or cpu))


async def foreign_stream(milliseconds: int) -> None:
    async with evgpu.open() as device:
        if device.name == "cpu":
            return
        driver, length = Driver(device), c_uint(milliseconds)
        stream = _cuda.Handle(driver.new_stream(0))
        launch = driver.launcher(b"nap", 1, stream, length)
        driver.check("cuCtxPushCurrent_v2", driver.context)

        async def timed(wait: Work) -> tuple[float, float]:
            began, cpu = time.perf_counter(), time.process_time()
            launch()
            await wait()
            return (time.perf_counter() - began) * 1000, (time.process_time() - cpu) * 1000

        sides: list[Work] = [
            lambda: device.wait(stream),
            lambda: asyncio.to_thread(driver.in_context, "cuStreamSynchronize", c_void_p(stream))]
        rounds = [[await timed(side) for side in sides] for _ in range(4 * options.rounds + 1)][1:]
        driver.check("cuCtxPopCurrent_v2", None)
        later = statistics.median(own[0] - peer[0] for own, peer in rounds)
        own, peer = (statistics.median(each[i][1] for each in rounds) for i in range(2))
        report(f"Awaiting another library's stream for {milliseconds} ms", device,
               f"{later:+.2f} ms later, for {own:.2f} against {peer:.2f} ms of CPU",
               "0.2 ms later, for under 1 ms", later <= 0.2 and own < 1)


async def offer(add: Work, rate: float, seconds: float) -> float:
    """Open loop. Returns how many a second ended in time while it lasted."""
    ended, offered = 0, 0

    def count(future: asyncio.Future[object]) -> None:
        nonlocal ended
        ended += not future.cancelled() and not future.exception()

    futures, began = [], time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        for offered in range(offered + 1, int(elapsed * rate) + 1):
            with contextlib.suppress(evgpu.Overloaded):
                futures.append(asyncio.ensure_future(add()))
                futures[-1].add_done_callback(count)
        await asyncio.sleep(0.001)
    goodput = ended / elapsed
    await asyncio.wait(futures)
    return goodput


async def overload(batch: int) -> None:
    """A batch of 1 goes through run()."""
    deadline, seconds = 0.1, 4 * options.seconds

    def model(stream: object, items: list[Any]) -> list[Any]:
        time.sleep(0.01)
        return items

    async def first_come() -> None:
        while True:
            items: list[asyncio.Future[None]] = []
            while not items or (len(items) < batch and not line.empty()):
                items += [each for each in [await line.get()] if not each.done()]
            for item in await asyncio.to_thread(model, None, items):
                if not item.done():
                    item.set_result(None)

    def add_to_line() -> asyncio.Future[None]:
        future: asyncio.Future[None] = loop.create_future()
        loop.call_later(deadline, future.cancel)
        line.put_nowait(future)
        return future

    def add(timeout: float | None = deadline) -> Awaitable[object]:
        return (batcher.add(None, timeout=timeout) if batch > 1 else
                device.run(model, None, [], timeout=timeout))

    loop, line = asyncio.get_running_loop(), asyncio.Queue[asyncio.Future[None]]()
    async with evgpu.open() as device:
        batcher, rounds = device.batcher(model, max_items=batch), []
        peer = asyncio.create_task(first_come())
        for _ in range(options.rounds // 2 + 1):
            capacity, _ = await closed_loop([lambda: add(None)] * 4 * batch)
            sides: list[Work] = [add, add_to_line]
            rounds.append([await offer(side, 10 * capacity, seconds) / capacity for side in sides])
        peer.cancel()
        own, theirs = (statistics.median(each[i] for each in rounds) for i in range(2))
        report(f"{'A batcher' if batch > 1 else 'run()'} at 10 times capacity, with deadlines",
               device,
               f"{own:.2f} of capacity ends in time; first come, first served gets {theirs:.2f}",
               "0.9", own >= 0.9)


def main() -> None:
    print("work   device   target   result   verdict")
    if "rate" in options.rows:
        asyncio.run(small_chains("asyncio", 256, 5, 0.2))
        asyncio.run(small_chains("asyncio", 1, 1.2, None))
        try:
            import uvloop
        except ImportError:
            print("uvloop is not installed, so its row is not measured")
        else:
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                runner.run(small_chains("uvloop", 256, 3, None))
    for milliseconds in (10, 50) if "wait" in options.rows else ():
        asyncio.run(foreign_stream(milliseconds))
    for batch in (8, 1) if "overload" in options.rows else ():
        asyncio.run(overload(batch))
    sys.exit(3 if short else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=["rate", "wait", "overload"],
                        default=["rate", "wait", "overload"])
    parser.add_argument("--kernels", type=Path, default=Path(__file__).with_name("bench.cu"),
                        help="bench.cu, or a shared library of it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each side in a round")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds have to be above 0")
    main()

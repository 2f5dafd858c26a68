"""Exit, fork and interrupts with work in flight, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
import unittest

from harness import DEVICES, PATIENCE, main

forks = unittest.skipIf(os.environ.get("SANITIZER"),
                        "a child can inherit a held lock of the sanitizer's allocator")

PRELUDE = """
import asyncio, ctypes, os, signal, sys, threading, evgpu
from harness import KERNELS, Gate, until

async def busy(device, function=None):
    '''Leaves a function, an offload, a batch and a kernel that never end.'''
    global gates
    gates, kernels = [Gate(), Gate(), Gate()], await device.load(KERNELS)
    futures = [device.run(function or gates[0]), device.batcher(lambda _, items: items).add(1)]
    for step in (("offload", gates[1], bytearray(4)), ("launch", kernels["set_after_gate"], 1, 1,
                                                       device.buffer(4), 1, gates[2].address)):
        chain = device.chain()
        getattr(chain, step[0])(*step[1:])
        futures.append(chain.submit())
    for gate in gates:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(gate))
        await gate.reached()
    return futures
"""


class Process(unittest.TestCase):
    def expect(self, status, output, program):
        # What is in flight at exit is left on purpose.
        env = {**os.environ, "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0"}
        processes = [subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(program)], text=True,
            cwd=os.path.dirname(__file__), env={**env, "EVGPU_DEVICE": device},
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for device in DEVICES]
        for process in processes:
            self.addCleanup(process.kill)
        for device, process in zip(DEVICES, processes):
            self.assertEqual((process.communicate(timeout=PATIENCE)[0], process.returncode),
                             (output, status), device)

    def test_exit_with_the_device_open(self):
        self.expect(0, "unwound\n", """
            def spin():
                gates[0].words[1] = 1
                try:
                    while True:
                        threading.Event().wait(0.001)
                finally:
                    print("unwound")

            async def main():
                await busy(await evgpu.open().__aenter__(), spin)
            asyncio.run(main())""")

    def test_sys_exit_inside_the_block(self):
        self.expect(3, "", """
            async def main():
                async with evgpu.open() as device:
                    await busy(device)
                    sys.exit(3)
            asyncio.run(main())""")

    def test_an_interrupt(self):
        self.expect(0, "interrupted\n", """
            async def main():
                async with evgpu.open() as device:
                    futures = await busy(device)
                    os.kill(os.getpid(), signal.SIGINT)
                    await futures[0]

            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                asyncio.run(main())
            except KeyboardInterrupt:
                print("interrupted")""")

    @forks
    def test_a_child_finds_all_closed_and_leaves_the_parent_working(self):
        self.expect(0, "child: Closed Closed\nparent: 0 None\n", """
            async def main():
                async with evgpu.open() as device:
                    futures, view = await busy(device), memoryview(device.buffer(4, host=True))
                    if child := os.fork():
                        status = os.waitpid(child, 0)[1]
                        futures[1].cancel()
                        await asyncio.sleep(0)
                        for gate in gates:
                            gate.open()
                        print("parent:", status, await futures[3], flush=True)
                        os._exit(0)
                    try:
                        device.chain()
                    except evgpu.Error as error:
                        print("child:", type(error).__name__, type(futures[0].exception()).__name__)
                sys.stdout.flush()

            loop = asyncio.new_event_loop()
            loop.run_until_complete(main())""")

    @forks
    def test_a_child_opens_the_cpu_device_and_a_function_may_fork(self):
        self.expect(0, "2\n0 0\n", """
            import multiprocessing

            async def in_child():
                async with evgpu.open("cpu") as device:
                    print(await device.run(abs, -2))

            async def main():
                async with evgpu.open() as device:
                    await device.run(abs, 0)
                    child = multiprocessing.get_context("fork").Process(
                        target=lambda: asyncio.run(in_child()))
                    child.start()
                    child.join()
                    print(child.exitcode, os.waitpid(await device.run(os.fork), 0)[1])
            asyncio.run(main())""")

    def test_a_device_that_is_dropped_open_closes(self):
        self.expect(0, "", """
            import contextlib, gc, pathlib

            async def main():
                device = await evgpu.open().__aenter__()
                await device.run(abs, 0)
                assert not closed()

            def closed():
                with contextlib.suppress(OSError):
                    return not any(name.read_text().startswith("evgpu-")
                                   for name in pathlib.Path("/proc/self/task").glob("*/comm"))

            asyncio.run(main())
            gc.collect()
            asyncio.run(until(closed))""")


if __name__ == "__main__":
    main()

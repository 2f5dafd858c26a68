"""The examples for epoll, libuv and asyncio. Each must stay alive until its last job has ended, and
then leave by itself."""

import sys
import unittest

from programs import BUILD, SANITIZER, SOURCE, OnDevice, configured, main, on_every_device, run

LOOPS = BUILD / "examples/loops"
COROUTINES = BUILD / "examples/cxx/coroutines"
LIBRARIES = BUILD / "src/.libs/libevgpu.so", LOOPS / ".libs/squares.so"
SCRIPT = SOURCE / "examples/loops/asyncio_loop.py"
SUMS = sorted(f"{n} squares add up to {n * (n + 1) * (2 * n + 1) // 6}"
              for n in range(1000, 20001, 1000))

needs_libuv = unittest.skipUnless(configured("LIBUV"), "built without libuv")
needs_ctypes = unittest.skipIf(SANITIZER or not LIBRARIES[0].exists(),
                               "Python needs a shared library built without sanitizers")

# The stand-in's kernels are paused, so only a real cancel can end the chain.
CANCEL = """
import asyncio, ctypes, sys
from asyncio_loop import Gpu, load_squares, sum_of_squares

async def main():
    controls = ctypes.CFUNCTYPE(None, ctypes.c_char_p).in_dll(ctypes.CDLL("libcuda.so.1"),
                                                              "standin_controls")
    async with Gpu(sys.argv[1]) as gpu:
        kernel = load_squares(gpu, sys.argv[2])
        controls(b"pause=kernel")
        try:
            await asyncio.wait_for(sum_of_squares(gpu, kernel, 10), 0.01)
        except asyncio.TimeoutError:
            print("timed out")
        while gpu._waiting:
            await asyncio.sleep(0)
        controls(b"pause=none")
        print(await sum_of_squares(gpu, kernel, 3))

asyncio.run(main())
"""


class Loop(OnDevice):
    def setUp(self):
        super().setUp()
        self.env["EVGPU_STANDIN_KERNELS"] = str(LOOPS)
        self.env["EVGPU_STANDIN"] = "hardware=1,kernel_us=3000"  # jobs outlast their timer

    def prints_every_sum(self, *command):
        self.assertEqual(sorted(self.succeed(*command).decode().splitlines()), SUMS)


@on_every_device(Loop)
class Loops:
    def test_edge_triggered_epoll(self):
        self.prints_every_sum(LOOPS / "epoll")

    @needs_libuv
    def test_libuv(self):
        self.prints_every_sum(LOOPS / "libuv")

    @unittest.skipUnless(COROUTINES.exists(), "built without C++20")
    def test_cxx_coroutines(self):
        self.prints_every_sum(COROUTINES)

    @needs_ctypes
    def test_asyncio(self):
        self.prints_every_sum(sys.executable, SCRIPT, *LIBRARIES)


@needs_ctypes
class Asyncio(Loop):
    device = "cuda"

    def test_cancelling_a_task_cancels_its_chain(self):
        self.env["PYTHONPATH"] = str(SCRIPT.parent)
        self.assertEqual(self.succeed(sys.executable, "-c", CANCEL, *LIBRARIES), b"timed out\n14\n")

    def test_a_fault_becomes_an_exception(self):
        self.env["EVGPU_STANDIN"] = "hardware=1,fault_after=3"
        result = run(sys.executable, SCRIPT, *LIBRARIES, env=self.env)
        self.assertEqual((result.returncode, result.stdout), (1, b""))
        self.assertRegex(result.stderr.decode(), r"\A.*cuda:0.*\n\Z")


if __name__ == "__main__":
    main()

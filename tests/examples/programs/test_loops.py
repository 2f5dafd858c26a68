"""The examples for epoll, libuv and C++ coroutines. Each must stay alive until its last job has
ended, and then leave by itself."""

import unittest

from programs import BUILD, OnDevice, configured, main, on_every_device

LOOPS = BUILD / "examples/loops"
COROUTINES = BUILD / "examples/cxx/coroutines"
SUMS = sorted(f"{n} squares add up to {n * (n + 1) * (2 * n + 1) // 6}"
              for n in range(1000, 20001, 1000))

needs_libuv = unittest.skipUnless(configured("LIBUV"), "built without libuv")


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


if __name__ == "__main__":
    main()

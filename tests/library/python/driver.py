"""Another CUDA library in the process, on the stand-in: streams, events and arrays by ctypes."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

from harness import Case, standin, until


class Driver:
    """Its context is current on this thread from here until close()."""

    def __init__(self):
        self.cuda, self.undo, context = ctypes.CDLL("libcuda.so.1"), [], c_void_p()
        self("cuDevicePrimaryCtxRetain", byref(context), 0)
        self("cuCtxPushCurrent_v2", context)
        self.undo += [("cuDevicePrimaryCtxRelease_v2", 0), ("cuCtxPopCurrent_v2", None)]

    def __call__(self, name, *args):
        assert getattr(self.cuda, name)(*args) == 0, name

    def make(self, call, arg, undo):
        handle = c_void_p()
        self(call, byref(handle), arg)
        self.undo.append((undo, handle))
        return handle

    def stream(self):
        return self.make("cuStreamCreate", 1, "cuStreamDestroy_v2")

    def memory(self, size):
        return self.make("cuMemAlloc_v2", c_size_t(size), "cuMemFree_v2")

    def event_after(self, stream):
        event = self.make("cuEventCreate", 0, "cuEventDestroy_v2")
        self("cuEventRecord", event, stream)
        return event

    def fill(self, address, byte, size, stream):
        self("cuMemsetD8Async", address, byte, c_size_t(size), stream)

    def close(self):
        for stream in [None] + [each for undo, each in self.undo if undo == "cuStreamDestroy_v2"]:
            self("cuStreamSynchronize", stream)
        while self.undo:
            self(*self.undo.pop())


class Produced:
    """An array whose framework follows DLPack: the consumer's stream waits for its own."""

    def __init__(self, driver, stream, buffer):
        self.driver, self.stream, self.buffer = driver, stream, buffer

    def __dlpack_device__(self):
        return self.buffer.__dlpack_device__()

    def __dlpack__(self, stream):
        if stream != -1:
            event = self.driver.event_after(self.stream)
            self.driver("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return self.buffer.__dlpack__()


class Interfaced:
    def __init__(self, address, shape, **more):
        self.__cuda_array_interface__ = {"version": 3, "typestr": "<u2", "shape": shape,
                                         "data": (address.value, False), **more}


class BesideADriver(Case):
    name = "cuda"

    async def with_device(self, test):
        async def with_driver(self):
            self.driver = Driver()
            try:
                await test(self)
            finally:
                standin().set(b"pause=none")
                await self.device.idle()
                self.driver.close()

        await super().with_device(with_driver)

    def paused_fill(self, stream, memory=None):
        standin().set(b"pause=fill")
        self.driver.fill(memory or self.driver.memory(4), 7, 4, stream)

    async def ends_only_when_resumed(self, future):
        await until(lambda: standin().count(b"sleepers") or future.done())
        await self.do("offload", lambda: None)
        self.assertFalse(future.done())
        standin().set(b"pause=none")
        result = await future
        await until(lambda: not standin().count(b"sleepers"))
        return result

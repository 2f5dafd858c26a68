"""Other CUDA code's streams, events and arrays, on the stand-in. Its fills are paused in place of
that code's work."""

import asyncio
import contextlib
import ctypes
import sys
import threading
from ctypes import byref, c_void_p
from types import SimpleNamespace
from unittest import mock

import numpy as np

import evgpu
from driver import BesideADriver, Interfaced, Produced
from harness import main, standin, until, words


def address_of(buffer):
    get = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = buffer.__dlpack__()
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return c_void_p(c_void_p.from_address(tensor).value)


def named(name, **fields):
    return type(name, (), fields)()


class Cuda(BesideADriver):
    async def test_each_library_s_streams_and_events_are_awaited(self):
        stream = self.driver.stream()
        number = stream.value
        for make in (lambda _: named("Own", __cuda_stream__=lambda _: (0, number)),
                     lambda _: named("Stream", cuda_stream=number),
                     lambda _: named("ExternalStream", ptr=number),
                     lambda _: named("Stream", handle=stream),
                     lambda event: named("Event", cuda_event=event.value),
                     lambda event: named("Event", ptr=event.value),
                     lambda event: named("Event", handle=event)):
            self.paused_fill(stream)
            what = make(self.driver.event_after(stream))
            await self.ends_only_when_resumed(self.device.wait(what))
        self.paused_fill(None)
        await self.ends_only_when_resumed(self.device.wait(named("Stream", cuda_stream=0)))
        await self.device.wait(named("Event", cuda_event=0))
        for what in number, threading.Event(), np.zeros(1), named("Array", ptr=number):
            self.assertRaisesRegex(TypeError, "no CUDA stream or event", self.device.wait, what)

    async def test_a_wait_times_out(self):
        self.paused_fill(stream := self.driver.stream())
        with self.assertRaises(TimeoutError):
            await self.device.wait(named("Stream", ptr=stream.value), timeout=0.001)

    async def test_a_step_follows_the_work_of_an_array_s_framework(self):
        async with evgpu.open("cuda") as owner:
            theirs, chain = owner.buffer(4), owner.chain()
            chain.fill(theirs, 0)
            await chain.submit()
            stream, memory = self.driver.stream(), self.driver.memory(4)
            for array, address in [(Produced(self.driver, stream, theirs), address_of(theirs)),
                                   (Interfaced(memory, (2, 1), stream=stream.value), memory)]:
                self.paused_fill(stream, address)
                await self.ends_only_when_resumed(self.do("copy", out := bytearray(4), array))
                self.assertEqual(list(out), [7] * 4)

    async def test_arrays_that_a_gpu_cannot_take(self):
        memory = self.driver.memory(8)
        for array, why in [(Interfaced(memory, (2, 2), strides=(2, 4)), "C-contiguous"),
                           (Interfaced(memory, (1,), typestr="|O8"), "Python objects"),
                           (Interfaced(memory, (1,), data=(memory.value, True)), "read-only"),
                           (words(0), "not pinned")]:
            with self.subTest(why), self.assertRaisesRegex(ValueError, why):
                self.do("launch", self.kernels["count_threads"], 1, 1, array)
        for name, why in ("cuda:1", "on cuda:0, and the device is cuda:1"), ("cpu", "is the CPU"):
            async with evgpu.open(name) as other:
                with self.assertRaisesRegex(ValueError, why):
                    other.chain().fill(await self.upload(words(0)), 0)
        await self.do("fill", Interfaced(memory, (2, 1, 2), strides=(4, 99, 2)), 0)

    async def test_run_ends_with_the_work_that_it_queued_and_follows_the_default_stream(self):
        memory, streams = self.driver.memory(4), []
        batcher = self.device.batcher(lambda stream, items: streams.append(stream.handle) or items)
        await batcher.add(None)
        standin().set(b"pause=fill")
        queue = self.device.run(lambda: self.driver.fill(memory, 1, 4, c_void_p(streams[0])) or 5)
        self.assertEqual(await self.ends_only_when_resumed(queue), 5)
        self.paused_fill(None)
        await self.ends_only_when_resumed(self.device.run(abs, 1))
        self.paused_fill(None)
        await self.ends_only_when_resumed(batcher.add(None))
        self.assertEqual(len(set(streams)), 1)

    async def test_a_function_may_leave_another_context_current(self):
        def current():
            self.driver("cuCtxGetCurrent", byref(context := c_void_p()))
            return context.value

        await self.device.run(self.driver, "cuCtxSetCurrent", None)
        self.assertEqual(await self.device.run(current), current())

    async def test_an_enqueue_works_on_new_scratch_and_in_a_graph(self):
        calls = []

        def fill(stream, x):
            calls.append(1)
            self.driver.fill(address_of(x), 3, x.nbytes, c_void_p(stream.handle))

        chain, out = self.device.chain(), bytearray(8)
        x = chain.scratch(8)
        chain.enqueue(fill, evgpu.write(x[4:]))
        chain.copy(out, x)
        await chain.submit()
        self.assertEqual(list(out), [0] * 4 + [3] * 4)
        recording = self.device.record()
        recording.enqueue(fill, evgpu.write(x))
        graph = recording.graph()
        for _ in range(5):
            await self.do("fill", x, 0)
            await self.do("launch_graph", graph)
            self.assertEqual(await self.download(x, np.uint8), [3] * 8)
        self.assertEqual(len(calls), 3)  # the graph's first run, and its capture

    async def test_the_stream_is_the_frameworks_current_one(self):
        current = {}

        @contextlib.contextmanager
        def scope(name, handle):
            current[name] = handle
            yield
            del current[name]

        torch = SimpleNamespace(is_available=lambda: True, stream=lambda s: scope("torch", s),
                                ExternalStream=lambda handle, device: (handle, device))
        cupy = SimpleNamespace(Stream=object, ExternalStream=lambda handle: scope("cupy", handle))
        seen = []
        with mock.patch.dict(sys.modules, torch=SimpleNamespace(cuda=torch),
                             cupy=SimpleNamespace(cuda=cupy)):
            await self.do("enqueue", lambda stream: seen.extend([stream.handle, dict(current)]))
        self.assertEqual((seen[1], current), ({"torch": (seen[0], 0), "cupy": seen[0]}, {}))

    async def test_a_chain_runs_on_a_borrowed_stream(self):
        async with evgpu.open("cuda") as device:
            self.paused_fill(stream := self.driver.stream())
            chain = device.chain(stream=await device.stream(named("Stream", ptr=stream.value)))
            chain.copy(chain.scratch(4), device.buffer(4, host=True))
            await self.ends_only_when_resumed(chain.submit())

    async def test_clusters_and_cooperative_and_early_launches(self):
        x, counters = self.device.buffer(4), (b"clusters_run", b"cooperative_run", b"early_run")
        for index, settings in enumerate(({"cluster": (2, 1)}, {"cooperative": True},
                                          {"early": True}, {})):
            before = list(map(standin().count, counters))
            await self.do("launch", self.kernels["count_threads"], 2, 1, x, **settings)
            self.assertEqual([standin().count(name) - was for name, was in zip(counters, before)],
                             [at == index for at in range(3)])
        self.assertEqual(await self.download(x), [8])
        with self.assertRaisesRegex(ValueError, "cluster"):
            self.do("launch", self.kernels["count_threads"], 3, 1, x, cluster=2)

    async def test_devices_are_counted(self):
        self.assertEqual((evgpu.device_count(), evgpu.device_count("cpu")), (2, 1))
        self.assertRaisesRegex((ValueError, evgpu.Error), "tpu", evgpu.device_count, "tpu")

    async def test_a_module_s_variable(self):
        bias, x = self.kernels.variable("bias"), self.device.buffer(4)
        chain = self.device.chain()
        chain.copy(bias, words(40))
        chain.launch(self.kernels["add_bias"], 1, 1, x, evgpu.hidden(evgpu.read(bias)))
        await chain.submit()
        self.assertEqual(await self.download(x), [40])
        self.assertRaises(KeyError, self.kernels.variable, "nothing")

    async def test_the_loop_never_enters_the_driver(self):
        before = standin().count_here(b"calls")
        async with evgpu.open("cuda") as device:
            chain = device.chain(stream=await device.stream(priority=1))
            chain.copy(chain.scratch(4), words(1))
            chain.enqueue(lambda _: None)
            chain.wait(named("Stream", ptr=0))
            await asyncio.gather(chain.submit(), device.run(abs, 1))
        self.assertEqual(standin().count_here(b"calls"), before)

    async def test_an_open_that_is_cancelled_closes(self):
        standin().set(b"hold=cuStreamCreateWithPriority")
        opening = asyncio.create_task((device := evgpu.open("cuda:1")).__aenter__())
        await until(lambda: standin().count(b"held"))
        opening.cancel()
        await asyncio.wait([opening])
        standin().set(b"hold=none")
        await until(lambda: hasattr(device, "name") and standin().count(b"contexts") == 3)
        self.assertRaises(evgpu.Closed, device.chain)


if __name__ == "__main__":
    main()

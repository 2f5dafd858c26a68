"""Chains: their steps, futures, cancels, timeouts, refusals and settings, and closing."""

import asyncio
import ctypes
import gc
import pickle
import struct
import weakref

import numpy as np

import evgpu
from harness import KERNELS, Case, main, on_each_device, turns, until, words


@on_each_device
class Steps:
    async def test_copy_launch_copy(self):
        given, taken = np.arange(256, dtype=np.uint32), np.zeros(256, np.uint32)
        chain = self.device.chain()
        x = chain.scratch(given.nbytes)
        chain.copy(x, given)
        chain.launch(self.kernels["add"], 2, 128, x, x, 7)
        chain.copy(dst=taken, src=x)
        future = chain.submit()
        self.assertIs(type(future), asyncio.Future)
        self.assertIsNone(await future)
        self.assertEqual(taken.tolist(), list(range(7, 263)))
        self.assertEqual(await self.download(x), taken.tolist())  # scratch lasts while it is held
        self.assertEqual(self.device.stats()["launches"], 1)

    async def test_a_number_becomes_the_parameter_s_type(self):
        class Pair(ctypes.Structure):
            _fields_ = [("first", ctypes.c_int32), ("second", ctypes.c_float)]

        out = self.device.buffer(13 * 8)
        for pair in Pair(-9, 0.5), struct.pack("if", -9, 0.5), np.array([(-9, 0.5)], "i4,f4")[0]:
            await self.do("launch", self.kernels["numbers"], 1, 1, out, -128, 65535, np.int64(-3),
                          -2**63, 2**64 - 1, True, 2, np.float32(0.25), 1.001, 1.005, pair, None)
            self.assertEqual(await self.download(out, np.float64),
                             [-128, 65535, -3, -2**63, 2**64, 1, 2, 0.25, 1 + 2**-10, 1 + 2**-7,
                              -9, 0.5, 1])

    async def test_a_number_that_does_not_fit_is_refused(self):
        good = [self.device.buffer(13 * 8), *[0] * 10, bytes(8), None]
        for index, value, error in [
                (1, 128, ValueError), (1, -129, ValueError), (2, -1, ValueError),
                (2, 65536, ValueError), (3, 2**31, ValueError), (3, 1.0, TypeError),
                (4, 2**63, ValueError), (5, 2**64, ValueError), (5, -1, ValueError),
                (7, 1e39, ValueError), (7, "1", TypeError), (8, 10**400, ValueError),
                (9, 65520, ValueError), (10, 3.4e38, ValueError), (11, 5, TypeError),
                (0, 4096, TypeError), (0, np.int64(4096), TypeError), (3, None, TypeError)]:
            with self.subTest(index=index, value=value), \
                    self.assertRaisesRegex(error, f"argument {index} "):
                self.do("launch", self.kernels["numbers"], 1, 1,
                        *good[:index], value, *good[index + 1:])
        for args in good[:-1], good + [1]:
            with self.assertRaisesRegex(TypeError, '"numbers" takes 13'):
                self.do("launch", self.kernels["numbers"], 1, 1, *args)

    async def test_grids(self):
        for blocks, threads, count in ((2, 3), (4, 1, 2), 48), (0, 1, 0), ((2, 0), 8, 0):
            out = self.device.buffer(4)
            await self.do("launch", self.kernels["count_threads"], blocks, threads, out)
            self.assertEqual(await self.download(out), [count])
        for blocks, threads in (-1, 1), (2**32, 1), ((), 1), ((1,) * 4, 1), (1, 2048), (1, (1, 0)):
            with self.subTest(blocks=blocks, threads=threads), self.assertRaises(ValueError):
                self.do("launch", self.kernels["count_threads"], blocks, threads, out)
        with self.assertRaisesRegex(ValueError, "1048576 shared bytes"):
            self.do("launch", self.kernels["count_threads"], 1, 1, out, shared_bytes=1 << 20)

    async def test_kernels_by_name(self):
        x = await self.upload(np.float32([2]))
        await self.do("launch", self.kernels["nn::scale<float,3>"], 1, 1, x)
        self.assertEqual(await self.download(x, np.float32), [6])
        with self.assertRaisesRegex(KeyError, "it has \"nn::scale"):
            self.kernels["scale"]

    async def test_fills_lists_and_rows_keep_to_their_slices(self):
        x, source = self.device.buffer(16), bytes(range(1, 9))
        chain = self.device.chain()
        chain.fill(x[-2:], 255)
        chain.copy_list(x[2:6], source, [(0, 7, 1), (2, 0, 2)])
        chain.copy_2d(x[8:14], 4, source, 3, 2, 2)
        await chain.submit()
        self.assertEqual(await self.download(x, np.uint8),
                         [0, 0, 8, 0, 1, 2, 0, 0, 1, 2, 0, 0, 4, 5, 255, 255])
        for step in [("copy_list", x[2:6], source, [(3, 0, 2)]), ("copy", x, source),
                     ("copy_2d", x[8:13], 4, source, 3, 2, 2), ("fill", x, 256),
                     ("copy_2d", x, 2**62, source, 1, 1, 5), ("copy", x[:8], x[4:12])]:
            with self.subTest(step[0]), self.assertRaises(ValueError):
                self.do(*step)

    async def test_spans_may_be_any_table_of_integers(self):
        source, spans = bytes(range(1, 9)), [(0, 7, 1), (2, 0, 2)]
        tables = [iter(spans), [list(span) for span in spans], np.array(spans, order="F"),
                  np.array(spans)[::-1],
                  *(np.array(spans, kind) for kind in ("i8", "u8", "i4", "u4", "i2", ">i8"))]
        for table in tables:
            x = self.device.buffer(4)
            await self.do("copy_list", x, source, table)
            self.assertEqual(await self.download(x, np.uint8), [8, 0, 1, 2], table)
        for table, error, text in [(np.int32([(0, -1, 1)]), ValueError, "-1 is not from 0"),
                                   (np.int64([(0, 0, -1)]), ValueError, "-1 is not from 0"),
                                   (np.uint32([(2**31, 0, 1)]), ValueError, "offset 2147483648"),
                                   (np.int64([(0, 1)]), TypeError, "has 3 numbers, not 2"),
                                   (np.float64([(0, 0, 1)]), TypeError, "float64")]:
            self.assertRaisesRegex(error, text, self.do, "copy_list", x, source, table)

    async def test_a_burst_ends_in_order(self):
        x = self.device.buffer(4)
        await asyncio.gather(*(self.do("launch", self.kernels["add"], 1, 1, x, x, 1)
                               for _ in range(500)))
        self.assertEqual(await self.download(x), [500])

    async def test_a_submitted_chain_takes_no_call(self):
        chain, x = self.device.chain(), self.device.buffer(4)
        await chain.submit()
        for call in (chain.submit, chain.notify, lambda: chain.scratch(1), lambda: chain.fill(x, 0),
                     lambda: chain.offload(print), lambda: chain.wait(None)):
            self.assertRaisesRegex(RuntimeError, "submitted", call)

    async def test_only_the_loop_s_thread_may_call(self):
        chain, batcher = self.device.chain(), self.device.batcher(print)
        for call in (self.device.chain, self.device.stats, chain.submit, lambda: batcher.add(1),
                     lambda: self.device.run(print), lambda: self.kernels["add"]):
            with self.assertRaisesRegex(RuntimeError, "thread of the loop"):
                await asyncio.to_thread(call)

    async def test_a_notice_comes_before_later_steps_end(self):
        gate, x, chain = self.gate(), self.device.buffer(4), self.device.chain()
        chain.fill(x, 1)
        early = chain.notify()
        chain.offload(gate)
        chain.call(lambda: 1 / 0)
        late, future = chain.notify(), chain.submit()
        await early
        self.assertFalse(future.done())
        gate.open()
        for each in late, future:
            with self.assertRaises(ZeroDivisionError):
                await each

    async def test_barriers_streams_and_measuring(self):
        gate, x = self.gate(), self.device.buffer(4)
        slow = self.set_after(gate, x, 1)
        chain = self.device.chain(after_all=True, measure=True, stream=await self.device.stream())
        chain.launch(self.kernels["count_threads"], 8, 256, self.device.buffer(4))
        barrier = chain.submit()
        await self.device.wait(None)
        self.assertEqual((barrier.done(), chain.seconds), (False, None))
        gate.open()
        await asyncio.gather(slow, barrier)
        self.assertGreater(chain.seconds, 0)

    async def test_a_graph_runs_many_times_and_keeps_its_buffers(self):
        recording = self.device.record(label="twice")
        x = self.device.buffer(4)
        work = recording.scratch(4)
        recording.launch(self.kernels["add"], 1, 1, work, x, 1)
        recording.launch(self.kernels["add"], 1, 1, x, work, 10)
        self.assertRaisesRegex(RuntimeError, r"graph\(\)", recording.submit)
        graph = recording.graph()
        futures = [self.do("launch_graph", graph) for _ in range(5)]
        del graph, recording, work
        await asyncio.gather(*futures)
        self.assertEqual(await self.download(x), [55])
        recording = self.device.record()
        recording.offload(print)
        self.assertRaises(ValueError, recording.graph)
        self.assertRaises(RuntimeError, self.device.chain().graph)


@on_each_device
class Stopping:
    def behind(self, gate):
        """A chain that waits for the gate, and the buffer and the array that it would write."""
        x, y, out = self.device.buffer(4), self.device.buffer(4), words(0)
        self.set_after(gate, x, 1)
        chain = self.device.chain(label="behind")
        chain.offload(lambda x: None, evgpu.read(x))
        chain.copy(y, x)
        chain.copy(out, y)
        return chain, y, out

    async def test_cancelling_the_task_cancels_the_chain_and_spoils_its_output(self):
        chain, y, out = self.behind(gate := self.gate())

        async def request():
            await chain.submit()

        task = asyncio.create_task(request())
        await turns(1)
        task.cancel()
        await turns(1)
        gate.open()
        await self.device.idle()
        self.assertTrue(task.cancelled() and y.spoiled)
        self.assertEqual((out[0], self.device.stats()["chains_cancelled"]), (0, 1))
        with self.assertRaisesRegex(evgpu.Spoiled, "is spoiled"):
            await self.download(y)
        await self.download(out)  # no chain holds it any more
        await self.do("fill", y, 0)
        self.assertEqual(await self.download(y), [0])

    async def test_a_timeout_leaves_the_arrays_held(self):
        chain, _, out = self.behind(gate := self.gate())
        held = weakref.ref(out)
        del out
        with self.assertRaisesRegex(TimeoutError, "behind"):
            await chain.submit(timeout=0.001)
        self.assertIsNotNone(held())
        gate.open()
        await self.device.idle()
        self.assertIsNone(held())

    async def test_dropping_a_future_cancels_nothing(self):
        chain, _, out = self.behind(gate := self.gate())
        chain.submit()
        del chain
        gc.collect()
        await turns()
        gate.open()
        await self.device.idle()
        self.assertEqual(out[0], 1)

    async def test_odd_timeouts(self):
        await self.device.wait(None, timeout=float("inf"))
        with self.assertRaises(TimeoutError):
            await self.device.run(self.gate(), timeout=-1)
        self.assertRaises(ValueError, self.device.wait, None, timeout=float("nan"))
        self.assertRaises(TypeError, self.device.wait, None, timeout="1")

    async def test_limits_refuse_at_once_and_room_comes_in_order(self):
        async with evgpu.open(self.name, max_chains=1, device_limit=1024) as device:
            first, chain, out = device.run(gate := self.gate()), device.chain(), bytearray(4)
            chain.fill(out, 1)
            notice = chain.notify()
            with self.assertRaisesRegex(evgpu.Overloaded, "max_chains") as caught:
                chain.submit()
            self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).status, -10003)
            self.assertIsInstance(notice.exception(), evgpu.Error)
            out.clear()  # which nothing holds now
            gate.open()
            await first
            full = device.buffer(1024)
            self.assertRaises(evgpu.Overloaded, device.chain().scratch, 1)
            with self.assertRaises(evgpu.Error) as caught:
                device.buffer(2048)
            self.assertEqual(caught.exception.status, -10002)
            one, two = (device.when_room(lambda: device.buffer(1024), device_bytes=1024)
                        for _ in range(2))
            del full
            self.assertEqual((await one).nbytes, 1024)
            self.assertFalse(two.done())
            del one
            await two

    async def test_leaving_fails_what_is_pending_and_awaits_what_has_begun(self):
        gate, steps = self.gate(), []

        async def open_when_failed(futures):
            await asyncio.wait(futures)
            steps.append("opened")
            gate.open()

        async with evgpu.open(self.name) as device:
            kernels, chain = await device.load(KERNELS), device.chain()
            host, on_device = device.buffer(4, host=True), device.buffer(4)
            batcher = device.batcher(lambda _, items: steps.append("batch"))
            futures = [device.run(lambda: (gate(), steps.append("returned"))), batcher.add(1),
                       device.run(steps.append, "queued"), device.idle()]
            await gate.reached()
            opener = asyncio.create_task(open_when_failed(futures))
        self.assertEqual(steps, ["opened", "returned"])
        self.assertEqual({type(each.exception()) for each in futures}, {evgpu.Closed})
        for call in (device.chain, device.stats, chain.submit, lambda: batcher.add(1),
                     lambda: kernels["add"], on_device.__dlpack__):
            self.assertRaises(evgpu.Closed, call)
        self.assertEqual(bytes(host), bytes(4))
        await opener

    async def test_a_fault_reaches_the_futures_and_the_callback(self):
        async with evgpu.open("cuda:1" if self.name == "cuda" else "cpu") as device:
            kernels, chain, told = await device.load(KERNELS), device.chain(), []
            device.on_lost(told.append)
            chain.launch(kernels["fault"], 1, 1)
            with self.assertRaises(evgpu.DeviceLost):
                await chain.submit()
            await until(lambda: told)
            self.assertIsInstance(*told, evgpu.DeviceLost)
            self.assertRaises(evgpu.DeviceLost, device.run, print)


class Opening(Case):
    async def test_mistakes(self):
        self.assertRaisesRegex(TypeError, "no option 'streams'", evgpu.open, streams=2)
        self.assertRaises(ValueError, evgpu.open, max_chains=-1)
        self.assertRaises(TypeError, evgpu.open, 0)
        self.assertRaisesRegex(RuntimeError, "async with", evgpu.open().chain)
        with self.assertRaisesRegex(evgpu.Error, 'no device is called "gpu"'):
            await evgpu.open("gpu").__aenter__()
        with self.assertRaisesRegex(ValueError, "compute_streams is 99"):
            await evgpu.open("cpu", compute_streams=99).__aenter__()
        with self.assertRaisesRegex(RuntimeError, "only once"):
            await self.device.__aenter__()
        with self.assertRaisesRegex(ValueError, "from -100 to 100"):
            self.device.chain(priority=101).submit()
        await self.device.wait(None)

    async def test_a_coroutine_that_is_dropped_on_another_thread_closes_its_device(self):
        async def holder():
            async with evgpu.open("cpu") as device:
                opened.append(device.run(gate))
                await asyncio.Future()

        gate, opened, coroutine = self.gate(), [], holder()
        await asyncio.wait([coroutine.send(None)])
        coroutine.send(None)
        await asyncio.to_thread(coroutine.close)
        with self.assertRaises(evgpu.Closed):
            await opened[0]

    async def test_options_reach_the_library(self):
        async with evgpu.open(" CPU ", wait=evgpu.WAIT_SLEEP, host_limit=1 << 33,
                              host_reserve=evgpu.NO_RESERVE) as device:
            stats = device.stats()
            self.assertEqual((device.name, stats["host_limit"], stats["host_pooled"]),
                             ("cpu", 1 << 33, 0))


if __name__ == "__main__":
    main()

"""The caller's functions as steps: run, enqueue, offload, call and call_async."""

import asyncio
import contextvars
import signal
import threading
import traceback

import evgpu
from harness import main, on_each_device, turns

REQUEST = contextvars.ContextVar("request")


@on_each_device
class Functions:
    async def test_run_gives_the_result_from_another_thread_in_the_caller_s_context(self):
        REQUEST.set("mine")
        result = await self.device.run(lambda *args: (args, REQUEST.get(), threading.get_ident()),
                                       [1], "two")
        self.assertEqual(result[:2], (([1], "two"), "mine"))
        self.assertNotEqual(result[2], threading.get_ident())
        self.assertRaises(TypeError, self.device.run)
        self.assertRaisesRegex(TypeError, "not callable", self.device.run, 5)

    async def test_a_thread_keeps_its_locals(self):
        local = threading.local()
        await self.device.run(setattr, local, "handle", 7)
        self.assertEqual(await self.device.run(getattr, local, "handle"), 7)

    async def test_a_function_and_so_its_subprocesses_have_the_loop_s_signal_mask(self):
        self.assertEqual(await self.device.run(signal.pthread_sigmask, signal.SIG_BLOCK, []),
                         signal.pthread_sigmask(signal.SIG_BLOCK, []))

    async def test_each_step_gets_its_arrays_as_given(self):
        data, x, seen, chain = bytearray(4), self.device.buffer(4), [], self.device.chain()

        async def in_task(*args):
            await turns()
            seen.append(args)

        for step in chain.offload, chain.call, chain.enqueue:
            step(lambda *args: seen.append(args), evgpu.read(data), evgpu.hidden(data), x)
        chain.call_async(in_task, evgpu.write(data), x)
        await chain.submit()
        stream = seen[2][0]
        self.assertEqual(seen, [(data, x), (data, x), (stream, data, x), (data, x)])
        self.assertIs(seen[0][0], data)
        self.assertEqual(stream and stream.__cuda_stream__(),
                         (0, stream.handle) if self.name == "cuda" else None)

    async def test_an_exception_fails_its_chain_and_no_other(self):
        def fail(*args):
            raise LookupError("no such thing")

        async def fail_later():
            await turns()
            fail()

        for step, function in (("offload", fail), ("call", fail), ("enqueue", fail),
                               ("call_async", fail), ("call_async", fail_later)):
            chain, out = self.device.chain(), bytearray(1)
            getattr(chain, step)(function)
            chain.fill(out, 1)
            error, beside = await asyncio.gather(chain.submit(), self.device.run(abs, -1),
                                                 return_exceptions=True)
            self.assertEqual((repr(error), beside, out), ("LookupError('no such thing')", 1, b"\0"))
            self.assertEqual(traceback.extract_tb(error.__traceback__)[-1].name, "fail")
        with self.assertRaisesRegex(RuntimeError, "StopIteration"):
            await self.device.run(next, iter(()))

    async def test_a_timeout_comes_while_the_function_runs(self):
        gate, held = await self.time_out_at_gate(
            lambda gate, thing, timeout: self.device.run(gate, thing, timeout=timeout))
        with self.assertRaises(TimeoutError):
            await self.device.run((ran := []).append, 1, timeout=0.001)
        self.assertIsNotNone(held())
        gate.open()
        await self.device.idle()
        self.assertEqual((held(), ran), (None, []))

    async def test_enqueues_run_one_at_a_time_and_hold_up_no_kernel(self):
        gate, ran, x = self.gate(), [], self.device.buffer(4)
        recording = self.device.record()
        recording.enqueue(lambda _: ran.append("graph"))
        futures = [self.do("enqueue", gate)]
        await gate.reached()
        futures += [self.device.run(ran.append, "run"), self.do("launch_graph", recording.graph())]
        if self.name == "cpu":  # on CUDA this one would take the second compute stream
            futures.append(self.do("enqueue", lambda _: ran.append("enqueue")))
            await self.do("launch", self.kernels["count_threads"], 1, 1, x)
        await self.do("offload", lambda: None)
        self.assertEqual(ran, [])
        gate.open()
        await asyncio.gather(*futures)
        self.assertEqual(len(ran), len(futures) - 1)

    async def test_an_enqueue_that_waits_holds_up_no_run(self):
        gate, x = self.gate(), self.device.buffer(4)
        self.set_after(gate, x, 1)
        waiting = self.do("enqueue", lambda *_: None, x)
        self.assertEqual(await self.device.run(abs, -1), 1)
        self.assertFalse(waiting.done())

    async def test_cancelling_a_chain_cancels_its_task(self):
        started, cancelled, chain = asyncio.Event(), [], self.device.chain()

        async def forever():
            started.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.append(True)

        chain.call_async(forever)
        future = chain.submit()
        await started.wait()
        future.cancel()
        await self.device.idle()
        started.clear()
        async with evgpu.open(self.name) as device:
            chain = device.chain()
            chain.call_async(forever)
            chain.submit()
            await started.wait()
        self.assertEqual(cancelled, [True, True])

    async def test_each_run_of_a_graph_raises_its_own_exception(self):
        recording, numbers = self.device.record(), iter(range(3))

        def fail(stream):
            raise KeyError(next(numbers))

        recording.enqueue(fail)
        graph = recording.graph()
        errors = await asyncio.gather(*(self.do("launch_graph", graph) for _ in range(3)),
                                      return_exceptions=True)
        self.assertEqual([error.args for error in errors], [(0,), (1,), (2,)])

    async def test_the_urgent_offload_goes_first(self):
        async with evgpu.open(self.name, worker_threads=1) as device:
            gate, order, futures = self.gate(), [], []
            for priority in 0, -1, 0, 5:
                chain = device.chain(priority=priority)
                chain.offload((lambda at=priority: order.append(at)) if futures else gate)
                futures.append(chain.submit())
                await gate.reached()
            gate.open()
            await asyncio.gather(*futures)
            self.assertEqual(order, [5, 0, -1])


if __name__ == "__main__":
    main()

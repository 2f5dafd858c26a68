"""Both kinds of batcher."""

import asyncio
import collections
import gc
import weakref

import numpy as np

import evgpu
from harness import Thing, main, on_each_device, until


@on_each_device
class Batching:
    def recorder(self, gate=None, **options):
        batches = []

        def double(stream, items):
            self.assertEqual(stream is None, self.name == "cpu")
            batches.append(items[:])
            if gate:
                gate()
            return [item if isinstance(item, Exception) else item * 2 for item in items]

        return self.device.batcher(double, **options), batches

    async def test_items_share_batches_by_key_cost_and_priority(self):
        batcher, batches = self.recorder(max_items=3, max_cost=10, slots=1)
        futures = [batcher.add(1), batcher.add(2, key=-1), batcher.add(3), batcher.add(4),
                   batcher.add(5, cost=10), batcher.add(6, key=2**63, priority=1)]
        self.assertEqual(await asyncio.gather(*futures), [2, 4, 6, 8, 10, 12])
        self.assertEqual(batches, [[6], [1, 3, 4], [2], [5]])
        self.assertEqual(batcher.stats()["batches"], 4)
        self.assertRaisesRegex(ValueError, "max_cost", batcher.add, 1, cost=11)
        self.assertRaises(ValueError, self.device.batcher, print, max_items=0)

    async def test_a_delay_holds_items_until_the_batch_is_full(self):
        batcher, batches = self.recorder(max_items=2, delay=3600)
        first = batcher.add(1)
        await self.device.run(abs, 0)
        await asyncio.gather(first, batcher.add(2))
        self.assertEqual(batches, [[1, 2]])

    async def test_an_exception_as_a_result_is_its_item_s_alone(self):
        batcher, _ = self.recorder()
        error = KeyError("bad")
        futures = [batcher.add(item) for item in (1, error, StopIteration())]
        await asyncio.wait(futures)
        self.assertEqual((futures[0].result(), futures[1].exception()), (2, error))
        self.assertIsInstance(futures[2].exception(), RuntimeError)

    async def test_a_bad_batch_fails_all_of_its_items(self):
        for function, error in [(lambda _, items: items[1:], ValueError),
                                (lambda _, items: items.clear() or items, ValueError),
                                (lambda _, items: collections.UserDict(a=1, b=2), ValueError),
                                (lambda _, items: None, ValueError),
                                (lambda _, items: dict.fromkeys(items), ValueError),
                                (lambda _, items: 1 / 0, ZeroDivisionError)]:
            batcher = self.device.batcher(function)
            results = await asyncio.gather(batcher.add(1), batcher.add(2), return_exceptions=True)
            self.assertEqual(list(map(type, results)), [error] * 2)

    async def test_rows_of_an_array_are_results(self):
        batcher = self.device.batcher(lambda _, items: np.outer(items, [1, 2]))
        rows = await asyncio.gather(batcher.add(1), batcher.add(2))
        self.assertEqual([row.tolist() for row in rows], [[1, 2], [2, 4]])

    async def test_refusals_cancels_and_timeouts(self):
        batcher, batches = self.recorder(gate := self.gate(), max_queued=3, slots=1)
        leaving, staying = batcher.add(1), batcher.add(2)
        await gate.reached()
        late, cancelled, last = batcher.add(3, timeout=0.001), batcher.add(4), batcher.add(5)
        self.assertRaisesRegex(evgpu.Overloaded, "max_queued", batcher.add, 6)
        leaving.cancel()
        cancelled.cancel()
        with self.assertRaises(TimeoutError):
            await late
        del batcher
        gc.collect()
        gate.open()
        self.assertEqual((await staying, await last, batches), (4, 10, [[1, 2], [5]]))

    async def test_a_batch_holds_an_item_that_has_left(self):
        gate, held = await self.time_out_at_gate(lambda gate, thing, timeout: self.device.batcher(
            lambda _, items: (items.clear(), gate())).add(thing, timeout=timeout))
        self.assertIsNotNone(held())
        gate.open()
        await self.device.idle()
        self.assertIsNone(held())

    async def test_a_refused_batch_fails_its_items_and_lets_go(self):
        async with evgpu.open(self.name, max_chains=1) as device:
            device.run(gate := self.gate())
            thing = Thing()
            held, future = weakref.ref(thing), device.batcher(print).add(thing)
            del thing
            with self.assertRaisesRegex(evgpu.Overloaded, "max_chains"):
                await future
            await until(lambda: not held())
            gate.open()

    async def test_kept_items_stay_and_paused_ones_wait(self):
        order, batches = self.device.buffer(0), []

        def build(batch):
            batches.append((batch.key, [item["name"] for item in batch.items]))
            chain = self.device.chain()
            for index, item in enumerate(batch.items):
                item["left"] -= 1
                if item["left"]:
                    batch.keep(index)
                chain.call(lambda _, item=item, left=item["left"]: item["got"].append(left), order)
            self.batch = batch
            return chain

        batcher = self.device.chain_batcher(build)
        items = [{"name": name, "left": left, "got": []} for name, left in zip("abc", (3, 1, 2))]
        futures = [batcher.add(item, key=-7) for item in items]
        self.assertTrue(batcher.pause(futures[2]))
        await asyncio.gather(*futures[:2])
        self.assertFalse(batcher.pause(futures[0]))
        batcher.pause(futures[2], False)
        await futures[2]
        self.assertEqual(batches, [(-7, list(names)) for names in ("ab", "a", "a", "c", "c")])
        self.assertEqual([item["got"] for item in items], [[2, 1, 0], [0], [1, 0]])
        self.assertRaises(RuntimeError, self.batch.keep, 0)

    async def test_a_bad_build_fails_its_items(self):
        def with_step(*step):
            chain = self.device.chain()
            getattr(chain, step[0])(*step[1:])
            return chain

        for build, error in [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: None, TypeError),
                             (lambda _: self.device.record(), ValueError),
                             (lambda _: with_step("offload", {}.popitem), KeyError),
                             (lambda _: with_step("launch", self.kernels["fault"], 1, 0),
                              ValueError)]:
            with self.subTest(error), self.assertRaises(error):
                await self.device.chain_batcher(build).add(1)


if __name__ == "__main__":
    main()

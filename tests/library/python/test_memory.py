"""Files, parts, groups, wraps, and buffers that loops share."""

import asyncio
import os
import tempfile

import numpy as np

import evgpu
from harness import main, on_each_device, words


@on_each_device
class Memory:
    async def test_files_both_ways_and_in_order(self):
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"0123456789")
            x, gate = self.device.buffer(4), self.gate()
            self.do("offload", gate, evgpu.write(x))
            chain = self.device.chain()
            chain.copy(x, self.device.file(file, offset=6))
            chain.copy(self.device.file(file, offset=10, nbytes=4), x)
            chain.submit()
            with open(file.name, "rb") as readonly:
                self.assertRaisesRegex(ValueError, "read-only", self.do, "fill",
                                       self.device.file(readonly), 0)
                short = self.device.file(readonly.fileno(), nbytes=99)
            reader = self.do("copy", out := bytearray(6), self.device.file(file, nbytes=14)[8:])
            self.assertRaisesRegex(ValueError, "offset is 11", self.device.file, file, offset=11)
            self.assertRaisesRegex(TypeError, "open file", self.device.file, file.name)
        gate.open()
        await reader
        self.assertEqual(out, b"896789")
        with self.assertRaises(evgpu.Error) as caught:
            await self.download(short)
        self.assertEqual(caught.exception.status, -10014)
        self.assertRaises(BufferError, memoryview, short)

    async def test_a_file_that_nothing_else_holds(self):
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(b"abc")
            with self.assertWarns(ResourceWarning):
                buffer = self.device.file(open(file.name, "rb"))
        await self.do("copy", out := bytearray(3), buffer)
        self.assertEqual(out, b"abc")

    async def test_a_file_s_descriptor_ends_with_its_buffers(self):
        with tempfile.TemporaryFile() as file:
            before = len(os.listdir("/proc/self/fd"))
            await self.do("copy", self.device.file(file, nbytes=2), b"ab")
            self.assertEqual(len(os.listdir("/proc/self/fd")), before)

    async def test_parts_are_ordered_and_spoiled_by_themselves(self):
        cache, gate = await self.upload(words(1, 2, 3)), self.gate()
        cache.partition(4)
        failing = self.do("offload", lambda: (gate(), 1 / 0), evgpu.hidden(evgpu.write(cache[4:8])))
        await self.do("launch", self.kernels["add"], 1, 1, evgpu.address(cache),
                      evgpu.address(cache), 10, evgpu.hidden(cache[:4]))
        self.assertEqual([cache[at:at + 4].busy for at in (0, 4, 8)], [False, True, False])
        gate.open()
        await asyncio.gather(failing, return_exceptions=True)
        self.assertEqual([cache[at:at + 4].spoiled for at in (0, 4, 8)], [False, True, False])
        await self.do("discard", cache[4:8])
        self.assertEqual(await self.download(cache), [11, 0, 3])
        self.assertRaisesRegex(ValueError, "whole parts", self.do, "discard", cache[:2])
        self.assertRaisesRegex(ValueError, "slice", cache[:4].partition, 2)

    async def test_a_group_reads_the_parts_that_it_has(self):
        cache = self.device.buffer(12, label="cache")
        cache.partition(4)
        await asyncio.gather(self.do("call", lambda _: 1 / 0, cache[8:]), return_exceptions=True)
        group, calls = cache.group(), []
        group.add(cache[4:])
        self.assertTrue(group.spoiled)
        with self.assertRaisesRegex(evgpu.Spoiled, "cache"):
            await self.do("call", lambda: calls.append(1), group)
        group.remove(cache[8:])
        await self.do("call", lambda: calls.append(2), group)
        self.assertEqual(calls, [2])
        self.assertRaisesRegex(ValueError, "group's", group.add, self.device.buffer(4))
        group.add(cache)
        group.mark_valid()
        self.assertFalse(cache.spoiled)

    async def test_discarding_a_plain_buffer_makes_it_sound_zeros(self):
        x = await self.upload(words(1))
        await asyncio.gather(self.do("call", lambda _: 1 / 0, x), return_exceptions=True)
        await self.do("discard", x)
        self.assertEqual(await self.download(x), [0])

    async def test_a_wrap_stays_spoiled_and_keeps_its_array(self):
        data = bytearray(4)
        wrap = self.device.wrap(data)
        await asyncio.gather(self.do("call", lambda _: 1 / 0, wrap), return_exceptions=True)
        with self.assertRaises(evgpu.Spoiled):
            await self.do("copy", bytearray(4), data)
        wrap.mark_valid()
        future = self.do("fill", wrap[2:], 1)
        del wrap
        self.assertRaises(BufferError, data.clear)
        await future
        self.assertEqual(data, b"\0\0\1\1")
        data.clear()

    async def test_another_loop_shares_a_frozen_buffer(self):
        weights = await self.upload(words(4, 5), shareable=True)

        async def other_loop():
            async with evgpu.open(self.name) as device:
                chain, out = device.chain(), np.zeros(2, np.uint32)
                chain.copy(out, device.share(weights))
                await chain.submit()
                return out.tolist()

        with self.assertRaises(ValueError):
            await asyncio.to_thread(asyncio.run, other_loop())
        weights.freeze()
        self.assertRaisesRegex(ValueError, "read-only", self.do, "fill", weights, 0)
        self.assertEqual(await asyncio.to_thread(asyncio.run, other_loop()), [4, 5])


if __name__ == "__main__":
    main()

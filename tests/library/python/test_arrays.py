"""The caller's arrays in steps, and Buffers in the caller's libraries."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np

import evgpu
from harness import Case, main, on_each_device, turns, words


class OnlyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **keywords):
        return self.inner.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


@on_each_device
class Arrays:
    async def test_each_kind_is_written_in_place(self):
        inner = np.zeros((2, 1, 4), np.uint8)
        for target in (bytearray(8), array.array("i", [0, 0]), mmap.mmap(-1, 8), ctypes.c_double(),
                       np.zeros(()), np.zeros(1, "M8[s]"), np.zeros(1, [("Oh", "f8")]),
                       OnlyDLPack(inner)):
            with self.subTest(type(target)):
                await self.do("copy", target, b"12345678")
                plain = getattr(target, "inner", target)
                self.assertEqual(plain.tobytes() if hasattr(plain, "tobytes") else bytes(plain),
                                 b"12345678")
        await self.do("copy", np.zeros((0, 3)), OnlyDLPack(np.zeros((3, 0))))

    async def test_what_cannot_be_used_in_place_is_refused(self):
        frozen = np.zeros(8, np.uint8)
        frozen.flags.writeable = False
        for target, why in [(np.zeros(16, np.uint8)[::2], "C-contiguous"),
                            (np.zeros((2, 4), np.uint8, order="F"), "C-contiguous"),
                            (OnlyDLPack(np.zeros((2, 4), np.uint8).T), "C-contiguous"),
                            (np.array([None]), "Python objects"),
                            (np.zeros(1, [("a", "O")]), "Python objects"),
                            (np.zeros(1, [("a", "O"), ("b", "M8[s]")]), "Python objects"),
                            (bytes(8), "read-only"), (frozen, "read-only"),
                            (np.float64(0), "read-only"), (OnlyDLPack(frozen), "read-?only")]:
            with self.subTest(why), self.assertRaisesRegex(ValueError, why):
                self.do("fill", target, 1)
        for target in [0] * 8, "12345678", None, 8:
            self.assertRaisesRegex(TypeError, "is no array", self.do, "fill", target, 1)
        self.assertRaisesRegex(ValueError, r"evgpu\.read", self.do, "offload", len, bytes(8))
        await self.do("offload", len, evgpu.read(bytes(8)))

    async def test_an_array_is_free_when_its_future_ends(self):
        for make in bytearray, lambda size: OnlyDLPack(np.zeros(size, np.uint8)):
            target = make(8)
            await self.do("fill", target, 1)
            if make is bytearray:
                target.clear()
            else:
                inner = weakref.ref(target.inner)
                del target
                self.assertIsNone(inner())

    async def test_a_chain_that_is_never_submitted_lets_go(self):
        target, chain = bytearray(8), self.device.chain()
        chain.offload(lambda _, chain=chain: None, target)
        chain.scratch(1000)
        self.assertRaises(BufferError, target.clear)
        del chain
        gc.collect()
        target.clear()
        self.assertEqual(self.device.stats()["device_used"], 0)

    async def test_chains_are_ordered_where_their_memory_overlaps_and_nowhere_else(self):
        data, gate, seen, beside = np.zeros(12, np.uint8), self.gate(), bytearray(4), bytearray(4)
        self.do("offload", lambda part: (gate(), part.fill(7)), data[:6])
        overlapping = self.do("copy", seen, OnlyDLPack(data[4:8]))
        await self.do("copy", beside, memoryview(data)[8:])
        self.assertFalse(overlapping.done())
        gate.open()
        await overlapping
        self.assertEqual(list(seen), [7, 7, 0, 0])

    async def test_a_view_of_a_buffer_counts_as_all_of_it(self):
        for view_of in memoryview, np.asarray, np.from_dlpack:
            host, gate, seen = self.device.buffer(8, host=True), self.gate(), bytearray(4)
            view = view_of(host)
            writer = self.do("offload", lambda host: (gate(), np.asarray(host).fill(3)), host[:2])
            reader = self.do("copy", seen, view[4:])
            await self.device.wait(None)
            await turns()
            self.assertFalse(reader.done())
            gate.open()
            await writer
            await reader

    async def test_a_kernel_reaches_a_pinned_buffer_and_its_views(self):
        host = self.device.buffer(16, host=True)
        view = np.frombuffer(host, np.uint32)
        view[:] = 1, 2, 3, 4
        await self.do("launch", self.kernels["add"], 1, 2, view[2:], host, 10)
        self.assertEqual(view.tolist(), [1, 2, 11, 12])

    async def test_a_const_parameter_only_reads(self):
        source, gate, out = await self.upload(words(1)), self.gate(), self.device.buffer(4)
        reader = self.do("offload", gate, evgpu.read(source))
        await self.do("launch", self.kernels["add"], 1, 1, out, source, 1)
        self.assertFalse(reader.done())

    async def test_failure_spoils_other_memory_only_while_chains_hold_it(self):
        data, gate = bytearray(4), self.gate()
        writer = self.do("offload", lambda _: (gate(), 1 / 0), data)
        reader = self.do("copy", bytearray(4), data)
        gate.open()
        with self.assertRaises(evgpu.Spoiled):
            await reader
        with self.assertRaises(ZeroDivisionError):
            await writer
        await self.do("copy", bytearray(4), data)

    async def test_a_device_buffer_is_exported_once_a_chain_has_used_it(self):
        for use in lambda x: self.do("fill", x, 0), self.download:
            x = self.device.buffer(4)
            self.assertRaisesRegex(BufferError, "await a chain", x.__dlpack__)
            await use(x)
            await self.do("copy", OnlyDLPack(x[:]), words(9))
            self.assertEqual(await self.download(x), [9])
        self.assertRaises(BufferError, memoryview, x)
        self.assertRaises(BufferError, x.__dlpack__, copy=True)
        self.assertRaises(BufferError, x.__dlpack__, dl_device=(4, 0))
        self.assertEqual(x.__dlpack_device__(), (2 if self.name == "cuda" else 1, 0))

    async def test_exports_outlast_their_buffer_and_the_device(self):
        async with evgpu.open(self.name) as device:
            host, x, chain = device.buffer(4, host=True), device.buffer(4), device.chain()
            chain.fill(host, 1)
            chain.fill(x, 2)
            await chain.submit()
            views = [memoryview(host), np.from_dlpack(host)]
            capsule = x.__dlpack__()
        del host, x, chain, device
        gc.collect()
        self.assertEqual([list(each) for each in views], [[1] * 4] * 2)

        class Exported:
            __dlpack__ = staticmethod(lambda **_: capsule)
            __dlpack_device__ = staticmethod(lambda: (2 if self.name == "cuda" else 1, 0))

        await self.do("copy", out := bytearray(4), Exported())
        self.assertEqual(list(out), [2] * 4)
        self.assertRaisesRegex(TypeError, "no unused", self.do, "fill", Exported(), 0)


class OnTheCpu(Case):
    async def test_a_kernel_takes_any_host_array(self):
        out = words(0, 0)
        await self.do("launch", self.kernels["add"], 1, 2, out, words(1, 2).tobytes(), 1)
        self.assertEqual(out.tolist(), [2, 3])

    async def test_a_function_sees_a_new_device_buffer(self):
        x, seen = self.device.buffer(8), []
        await self.do("enqueue", lambda _, part: seen.append(np.from_dlpack(part)), x[4:])
        await self.do("fill", x, 5)
        self.assertEqual(seen[0].tolist(), [5] * 4)


if __name__ == "__main__":
    main()

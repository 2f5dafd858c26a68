"""Listeners, peers, sends and receives, between two devices of one loop."""

import asyncio
import gc
import importlib.util
import subprocess
import sys
import unittest

import numpy as np
from harness import main, on_each_device, words

import evgpu

HAS_PEERS = importlib.util.find_spec("evgpu._peers") is not None


@on_each_device
class Peers:
    def setUp(self):
        if not HAS_PEERS:
            self.skipTest("built without UCX")

    async def pair(self, other, **terms):
        accepted = asyncio.Queue()
        listener = await other.listen("localhost:0", accepted.put_nowait, **terms)
        near = await self.device.connect(listener.address, **terms)
        return near, await accepted.get()

    async def test_arrays_slices_and_extents_cross(self):
        for terms in {}, {"key": "a test's key", "trusted_network": True}:
            near, far = await self.pair(self.device, **terms)
            source, out = await self.upload(words(0, 1, 2, 3, 4)), np.zeros(4, np.uint32)
            await asyncio.gather(self.do("send", near, 2**64 - 1, source[4:], [(8, 8), (0, 4)]),
                                 self.do("receive", far, 2**64 - 1, out[1:]))
            self.assertEqual(out.tolist(), [0, 3, 4, 1])

    async def test_a_cancel_spoils_the_other_side(self):
        near, far = await self.pair(self.device)
        target = self.device.buffer(4)
        self.do("send", near, 1, words(7)).cancel()
        await self.device.idle()
        with self.assertRaisesRegex(evgpu.Spoiled, "cancelled"):
            await self.do("receive", far, 1, target)
        self.assertTrue(target.spoiled)

    async def test_a_chain_keeps_its_peer_and_closing_a_device_loses_it(self):
        lost = asyncio.Queue()
        async with evgpu.open("cpu") as other:
            near, far = await self.pair(other)
            near.on_lost(lost.put_nowait)
            waiting = self.do("receive", near, 2, words(0))
            out, chain = words(0), other.chain()
            chain.receive(far, 1, out)
            received = chain.submit()
            sent = self.do("send", near, 1, words(5))
            del near
            gc.collect()
            await asyncio.gather(sent, received)
            self.assertEqual(out.tolist(), [5])
        with self.assertRaises(evgpu.PeerLost):
            await waiting
        self.assertRegex(str(await lost.get()), "has freed its end")
        far.close()

    async def test_mistakes_are_named(self):
        near, far = await self.pair(self.device)
        listener = await self.device.listen("127.0.0.1:0", print, key="one")
        with self.assertRaisesRegex(evgpu.PeerLost, "refused the key"):
            await self.device.connect(listener.address, key="another")
        with self.assertRaisesRegex(ValueError, "has no port"):
            await self.device.listen("localhost", print)
        with self.assertRaisesRegex(ValueError, "leave the array, which has 4"):
            self.do("send", near, 1, self.device.buffer(16)[4:8], [(2, 4)])
        near.close()
        with self.assertRaisesRegex(evgpu.PeerLost, "has been closed"):
            self.do("send", near, 1, words(1))
        with self.assertRaises(evgpu.PeerLost):
            await self.do("receive", far, 1, words(0))


class Import(unittest.TestCase):
    def test_ucx_is_loaded_only_for_peers_and_its_lack_is_named(self):
        program = """if True:
            import asyncio, sys, evgpu
            assert "libucs" not in open("/proc/self/maps").read()
            sys.modules["evgpu._peers"] = None
            async def main():
                async with evgpu.open("cpu") as device:
                    await device.listen("127.0.0.1:0", print)
            asyncio.run(main())"""
        said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        self.assertRegex(said.stderr, "evgpu.Error: peers need UCX")


if __name__ == "__main__":
    main()

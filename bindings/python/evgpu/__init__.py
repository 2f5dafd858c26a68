"""Await the GPU from asyncio: copies, kernels and other libraries' work as futures.

    async with evgpu.open() as device:
        logits = await device.run(model, images, timeout=0.1)

_core.pyi and _device.py describe each call.
"""

from ._core import (NO_RESERVE, WAIT_ADAPTIVE, WAIT_SLEEP, WAIT_SPIN, Batch, Batcher, Buffer,
                    Chain, Closed, DeviceLost, Error, Graph, Group, Kernel, Listener, Module,
                    Overloaded, Peer, PeerLost, Spoiled, Stream, __version__, address, device_count,
                    hidden, read, write)
from ._device import Device, open
from ._foreign import Array, Waitable

__all__ = ["NO_RESERVE", "WAIT_ADAPTIVE", "WAIT_SLEEP", "WAIT_SPIN", "Array", "Batch", "Batcher",
           "Buffer", "Chain", "Closed", "Device", "DeviceLost", "Error", "Graph", "Group", "Kernel",
           "Listener", "Module", "Overloaded", "Peer", "PeerLost", "Spoiled", "Stream", "Waitable",
           "__version__", "address", "device_count", "hidden", "open", "read", "write"]

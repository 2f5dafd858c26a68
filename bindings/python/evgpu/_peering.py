"""What listening and connecting do off the loop: loading UCX, and looking a listener's name up."""

import asyncio
import importlib
import socket

from . import _core


async def calls() -> object:
    try:
        return (await asyncio.to_thread(importlib.import_module, "evgpu._peers")).calls
    except ImportError as error:
        raise _core.Error("peers need UCX and libsodium (Debian: libucx-dev, libsodium-dev and "
                          f"pkg-config); install those, and then evgpu again: {error}") from None


async def numeric(address: str) -> str:
    """The address with a number for its host. The library says what is wrong with any other."""
    host, _, port = address.strip().rpartition(":")
    if not host or ":" in host:
        return address
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ValueError(f"cannot find {host}: {error}") from None
    first = min(found, key=lambda each: each[0] != socket.AF_INET)
    number = first[4][0]
    return f"{number}:{port}" if first[0] == socket.AF_INET else f"[{number}]:{port}"

"""Other libraries' arrays, streams, events and numbers, in the terms that the C code takes. It
imports none of those libraries."""

import asyncio
import contextlib
import math
import re
import struct
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

# A Buffer, or any object with the buffer protocol, __dlpack__ or __cuda_array_interface__.
Array: TypeAlias = Any
# An event or a stream of PyTorch, CuPy, Numba or cuda.core; an object with __cuda_stream__; None.
Waitable: TypeAlias = Any

DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 1, 2, 3, 13
NO_SYNCHRONISING = -1


class Gpu(Protocol):
    ordinal: int
    inbox: int


class Location(NamedTuple):
    memory: object  # a DLPack capsule, or an address, a size and whether it is read-only
    on_gpu: bool
    pinned: bool
    follows: int  # the stream that a step has to wait for, or 0


def current_gpu(array: Array, ordinal: int) -> Any:
    """PyTorch and CuPy export only from the GPU that is their current one."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if isinstance(array, getattr(torch, "Tensor", ())):
        return torch and torch.cuda.device(ordinal)
    if isinstance(array, getattr(cupy, "ndarray", ())):
        return cupy and cupy.cuda.Device(ordinal)
    return contextlib.nullcontext()


def capsule_of(array: Array, **keywords: int) -> object:
    try:
        try:
            return array.__dlpack__(max_version=(1, 0), **keywords)
        except TypeError:  # a producer from before DLPack 1
            return array.__dlpack__(**keywords)
    except BufferError as refusal:
        raise ValueError(f"the array cannot be used in place: {refusal}") from refusal


def by_dlpack(array: Array, gpu: Gpu | None, waits: bool) -> Location:
    kind, ordinal = array.__dlpack_device__()
    if kind in (DL_CPU, DL_CUDA_HOST):
        return Location(capsule_of(array), False, kind == DL_CUDA_HOST, 0)
    if kind not in (DL_CUDA, DL_CUDA_MANAGED):
        raise ValueError(f"the array is on a device of DLPack's kind {int(kind)}, not on CUDA")
    if not gpu or (kind == DL_CUDA and ordinal != gpu.ordinal):
        raise ValueError(f"the array is on cuda:{ordinal}, and the device is "
                         f"{f'cuda:{gpu.ordinal}' if gpu else 'the CPU'}")
    with current_gpu(array, gpu.ordinal):
        capsule = capsule_of(array, stream=gpu.inbox if waits else NO_SYNCHRONISING)
    return Location(capsule, True, False, gpu.inbox if waits else 0)


def by_interface(interface: dict[str, Any], gpu: Gpu | None) -> Location:
    if not gpu:
        raise ValueError("the array is on a GPU, and the device is the CPU")
    typestr, shape = interface["typestr"], interface["shape"]
    if "|O" in typestr + repr(interface.get("descr")):
        raise ValueError("the array holds Python objects")
    if interface.get("mask") is not None:
        raise ValueError("the array has a mask")
    match = re.match(r"[<>|=]([A-Za-z])(\d+)", typestr)
    if not match:
        raise ValueError(f"the array's typestr, {typestr!r}, has no size")
    size = int(match[2]) * (4 if match[1] == "U" else 1)
    strides = interface.get("strides")
    for axis in reversed(range(len(shape))):
        if strides and shape[axis] > 1 and strides[axis] != size and 0 not in shape:
            raise ValueError("the array is not C-contiguous")
        size *= shape[axis]
    address, readonly = interface["data"]
    return Location((int(address or 0), size, readonly), True, False, interface.get("stream") or 0)


def locate(array: Array, gpu: Gpu | None, waits: bool) -> Location:
    """For one that lacks the buffer protocol. waits: a step is to follow its framework's work."""
    if hasattr(array, "__dlpack__"):
        return by_dlpack(array, gpu, waits)
    if interface := getattr(array, "__cuda_array_interface__", None):
        return by_interface(interface, gpu)
    raise TypeError(f"a {type(array).__name__} is no array: it offers neither the buffer protocol, "
                    "__dlpack__ nor __cuda_array_interface__")


def waitable(what: Waitable) -> tuple[int, bool]:
    """Its handle, and whether it is a stream. An event of 0 is no work."""
    if what is None or type(what).__module__ == "torch.cpu":
        return 0, False
    if protocol := getattr(what, "__cuda_stream__", None):
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise ValueError(f"__cuda_stream__ is of version {version}, not 0")
        return int(handle), True
    # No protocol covers events or older streams, but each library names its classes alike.
    names = " ".join(each.__name__ for each in type(what).__mro__)
    is_event = "Event" in names
    for attribute in ("cuda_event", "event_id") if is_event else ("cuda_stream", "native_handle"):
        if hasattr(what, attribute):
            return int(getattr(what, attribute)), not is_event
    for attribute in ("ptr", "handle") if is_event or "Stream" in names else ():
        if hasattr(what, attribute):
            handle = getattr(what, attribute)
            return int(getattr(handle, "value", handle) or 0), not is_event
    raise TypeError(f"a {type(what).__name__} is no CUDA stream or event")


def start_task(function: Callable[..., Awaitable[object]], *args: object) -> asyncio.Future[object]:
    async def step() -> object:
        return await function(*args)

    return asyncio.create_task(step())


def half_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<e", number), "little")


def bfloat16_bits(number: float) -> int:
    """Rounded once, to the nearest, and OverflowError if that is past the largest."""
    if math.isfinite(number):
        unit = 2.0 ** (max(math.frexp(number)[1], -125) - 8)
        number = math.copysign(round(number / unit) * unit, number)
    return int.from_bytes(struct.pack("<f", number)[2:], "little")

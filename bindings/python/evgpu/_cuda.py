"""The CUDA streams that the package needs beside the library's, and what surrounds a function that
is given one. All of it enters the driver, so none of it runs on the loop."""

import contextlib
import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any

from . import _core

NON_BLOCKING = 1
DISABLE_TIMING = 2
NO_SCOPE = contextlib.nullcontext()


class Gpu:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.borrowed: list[object] = []
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.device, self.context, self.event = ctypes.c_int(), c_void_p(), c_void_p()
        self.streams: list[int] = []
        self.shown = False  # PyTorch or CuPy has been told of self.functions
        self.check("cuDeviceGet", byref(self.device), ordinal)
        self.check("cuDevicePrimaryCtxRetain", byref(self.context), self.device)
        try:
            self.in_context("cuEventCreate", byref(self.event), DISABLE_TIMING)
            self.functions = self.new_stream(0)  # for run() and the batchers
            self.inbox = self.new_stream(0)  # DLPack's producers make this wait for their work
        except BaseException:
            self.close()
            raise
        calls = "cuEventRecord", "cuStreamWaitEvent", "cuCtxSetCurrent"
        self.around = (c_void_p * 6)(  # a struct around
            *(ctypes.cast(getattr(self.driver, call), c_void_p) for call in calls),
            self.context, self.event, self.functions)

    def check(self, call: str, *args: object) -> None:
        if code := getattr(self.driver, call)(*args):
            name = ctypes.c_char_p()
            self.driver.cuGetErrorName(code, byref(name))
            error = _core.Error(f"cuda:{self.ordinal}: {call} gave {(name.value or b'').decode()} "
                                f"({code})")
            error.status = _core._EDRIVER
            raise error

    def in_context(self, call: str, *args: object) -> None:
        self.check("cuCtxPushCurrent_v2", self.context)
        try:
            self.check(call, *args)
        finally:
            self.driver.cuCtxPopCurrent_v2(None)

    def new_stream(self, priority: int) -> int:
        stream = c_void_p()
        self.in_context("cuStreamCreateWithPriority", byref(stream), NON_BLOCKING,
                        -max(-100, min(priority, 100)))
        self.streams.append(stream.value or 0)
        return stream.value or 0

    def call(self, stream: int, function: Callable[..., object], *args: object) -> object:
        """On the library's thread for functions, where the context is current."""
        for_torch, for_cupy = self.scopes(stream)
        self.shown |= stream == self.functions and not (for_torch is for_cupy is NO_SCOPE)
        with for_torch, for_cupy:
            return function(*args)

    def scopes(self, stream: int) -> tuple[Any, Any]:
        """Context managers that make it the current stream of PyTorch and CuPy, if imported."""
        for_torch = for_cupy = NO_SCOPE
        torch = getattr(sys.modules.get("torch"), "cuda", None)
        if torch and torch.is_available():
            for_torch = torch.stream(torch.ExternalStream(stream, device=self.ordinal))
        if cupy := getattr(sys.modules.get("cupy"), "cuda", None):
            adopt = getattr(cupy.Stream, "from_external", None)  # CuPy 14 deprecates the other
            for_cupy = adopt(Handle(stream)) if adopt else cupy.ExternalStream(stream)
        return for_torch, for_cupy

    def close(self) -> None:
        """PyTorch records an event on a stream whenever it frees pinned memory that was used there,
        so one that it has been told of stays until the process ends, with its context."""
        self.borrowed.clear()
        if self.shown:
            self.streams.remove(self.functions)
        if self.driver.cuCtxPushCurrent_v2(self.context) == 0:
            for stream in self.streams:
                self.driver.cuStreamDestroy_v2(c_void_p(stream))
            if self.event:
                self.driver.cuEventDestroy_v2(self.event)
            self.driver.cuCtxPopCurrent_v2(None)
        if not self.shown:
            self.driver.cuDevicePrimaryCtxRelease_v2(self.device)


class Handle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)

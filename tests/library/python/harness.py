"""Runs each async test in a loop of its own, with self.device open on the CPU or the stand-in, and
fails one that logs an error or leaves something in the driver."""

import asyncio
import ctypes
import faulthandler
import functools
import gc
import inspect
import itertools
import os
import sys
import threading
import unittest
import weakref
from pathlib import Path

import numpy as np

import evgpu

SOURCE = Path(os.environ["top_srcdir"])
BUILD = Path(os.environ["top_builddir"])
KERNELS = BUILD / "tests/library/python/kernels.so"
TORTURE = os.environ.get("EVGPU_TORTURE") == "1"
PATIENCE = int(os.environ.get("EVGPU_HANG_SECONDS", 120))  # seconds before a test counts as hung
HAS_CUDA = (BUILD / "tests/standin/lib/libcuda.so.1").exists()
DEVICES = ["cpu", "cuda"] if HAS_CUDA else ["cpu"]

os.environ.setdefault("EVGPU_STANDIN", "gpus=2,capability=90,compiled_for=90")


class Controls(ctypes.Structure):
    _fields_ = [("set", ctypes.CFUNCTYPE(None, ctypes.c_char_p)),
                ("count", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)),
                ("count_here", ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p))]


@functools.cache
def standin():
    return Controls.in_dll(ctypes.CDLL("libcuda.so.1"), "standin_controls")


async def until(condition):
    """For what other threads bring about with no future to show for it."""
    while not condition():
        await asyncio.sleep(0.001)


async def turns(count=3):
    for _ in range(count):
        await asyncio.sleep(0)


def words(*values):
    return np.array(values, np.uint32)


class Gate:
    """Holds a function that calls it, or the kernel set_after_gate, until open()."""

    def __init__(self):
        self.words = words(0, 0)
        self.address = self.words.ctypes.data
        self.event = threading.Event()

    def __call__(self, *args):
        self.words[1] = 1
        self.event.wait()

    async def reached(self):
        await until(lambda: self.words[1])

    def open(self):
        self.words[0] = 1
        self.event.set()


class Thing:
    """It takes weak references."""


class Case(unittest.TestCase):
    name = "cpu"
    leaves_driver_objects = False

    def __init_subclass__(cls):
        for name, test in inspect.getmembers(cls, inspect.iscoroutinefunction):
            if name.startswith("test"):
                setattr(cls, name, lambda self, test=test: self.run_async(test))

    def run_async(self, test):
        if self.name == "cuda" and not HAS_CUDA:
            self.skipTest("built without CUDA")
        self.logged, self.gates = [], []
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        sys.unraisablehook = lambda problem: self.logged.append(repr(problem.exc_value))
        live = standin().count(b"live") if HAS_CUDA else 0
        try:
            asyncio.run(self.with_device(test))
            gc.collect()
            if HAS_CUDA and not self.leaves_driver_objects:
                asyncio.run(until(lambda: standin().count(b"live") <= live))
        finally:
            sys.unraisablehook = sys.__unraisablehook__
            faulthandler.cancel_dump_traceback_later()
        self.assertEqual(self.logged, [])

    async def with_device(self, test):
        asyncio.get_running_loop().set_exception_handler(lambda _, what: self.logged.append(what))
        async with evgpu.open(self.name) as self.device:
            self.kernels = await self.device.load(KERNELS)
            try:
                await test(self)
            finally:
                for gate in self.gates:
                    gate.open()

    def gate(self):
        self.gates.append(Gate())
        return self.gates[-1]

    async def time_out_at_gate(self, start):
        """start(gate, thing, timeout) gives a future. Its timeout grows until the function is at
        the gate when it ends. Returns that gate, and a weak reference to the thing."""
        for power in itertools.count():
            gate, thing = self.gate(), Thing()
            with self.assertRaises(TimeoutError):
                await start(gate, thing, 0.01 * 2**power)
            if gate.words[1]:
                return gate, weakref.ref(thing)
            gate.open()

    def do(self, step, *args, **keywords):
        """Submits a chain of one step."""
        chain = self.device.chain()
        getattr(chain, step)(*args, **keywords)
        return chain.submit()

    def set_after(self, gate, out, value):
        return self.do("launch", self.kernels["set_after_gate"], 1, 1, out, value, gate.address)

    async def upload(self, array, **options):
        buffer = self.device.buffer(array.nbytes, **options)
        await self.do("copy", buffer, array)
        return buffer

    async def download(self, buffer, dtype=np.uint32):
        out = np.empty(buffer.nbytes, np.uint8)
        await self.do("copy", out, buffer)
        return out.view(dtype).tolist()


def on_each_device(tests):
    """Makes a test case for each device from a class of tests."""
    for name in "cpu", "cuda":
        case = type(f"{tests.__name__}_{name}", (tests, Case),
                    {"name": name, "__module__": tests.__module__})
        setattr(sys.modules[tests.__module__], case.__name__, case)
    return tests


def main():
    """Exits as automake expects: with 77 if nothing could run."""
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(77 if len(result.skipped) >= result.testsRun else 0)

"""Runs evgpu-compile in a scratch folder, and calls the CPU forms of what it makes."""

import ctypes
import os
import shlex
import subprocess
import tempfile
import unittest
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

SOURCE = Path(os.environ["top_srcdir"])
HERE = SOURCE / "tests/compile"
TOOL = [os.environ["PYTHON"], SOURCE / "src/compile/evgpu-compile"]
CC = shlex.split(os.environ["CC"])
NVCC = os.environ["NVCC"]
SANITIZER = os.environ["SANITIZER"]
ENV = {name: value for name, value in os.environ.items()
       if name not in ("NVCC", "NVCCFLAGS", "CXXFLAGS", "MAKEFLAGS")}

long_form = unittest.skipUnless(os.environ.get("EVGPU_TORTURE") == "1", "set EVGPU_TORTURE=1")
needs_nvcc = unittest.skipUnless(NVCC, "built without CUDA")


class Kernel(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("cpu", ctypes.CFUNCTYPE(c_int, *[c_void_p] * 3)),
                ("max_shared_bytes", c_uint32), ("reserved", c_uint32 * 3)]


class Module(ctypes.Structure):
    _fields_ = [("size", c_uint32), ("kernel_count", c_uint32), ("kernels", POINTER(Kernel)),
                ("cuda_image", c_void_p), ("cuda_image_size", c_size_t), ("opencl", c_char_p)]

    def image(self):
        return ctypes.string_at(self.cuda_image, self.cuda_image_size)

    def results(self):
        """What one thread of each kernel writes to its only argument."""
        grid, results = (c_uint32 * 12)(1, 1, 1, 1, 1, 1, 64), {}
        for kernel in self.kernels[:self.kernel_count]:
            out = c_int()
            fault = kernel.cpu(grid, (c_uint32 * 3)(), (c_void_p * 1)(ctypes.addressof(out)))
            results[kernel.name.decode()] = "fault" if fault else out.value
        return results


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content if isinstance(content, bytes)
                                         else content.encode())

    def command(self, *command, status=0, **env):
        """Returns all that it printed. A status of None is any but 0."""
        result = subprocess.run(command, cwd=self.folder, env={**ENV, **env}, timeout=300,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        said = result.stdout.decode(errors="replace")
        self.assertNotIn("Traceback", said)
        if status is None:
            self.assertNotEqual(result.returncode, 0, said)
        else:
            self.assertEqual(result.returncode, status, said)
        return said

    def compile(self, *arguments, **more):
        return self.command(*TOOL, *arguments, **more)

    def load(self, *objects):
        """Links them with no more than the C library. Returns what finds a module by name."""
        self.command(*CC, "-shared", "-Wl,--no-undefined,-z,noexecstack,--fatal-warnings",
                     *objects, "-lm", "-o", "module.so")
        library = ctypes.CDLL(str(self.folder / "module.so"))
        return lambda name: Module.in_dll(library, name)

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
HERE = SOURCE / "tests/tools/compile"
TOOL = [os.environ["PYTHON"], SOURCE / "src/compile/evgpu-compile"]
CC = shlex.split(os.environ["CC"])
NVCC = os.environ["NVCC"]
SANITIZER = os.environ["SANITIZER"]
ENV = {name: value for name, value in os.environ.items()
       if name not in ("NVCC", "NVCCFLAGS", "CXXFLAGS", "MAKEFLAGS")}

long_form = unittest.skipUnless(os.environ.get("EVGPU_TORTURE") == "1", "set EVGPU_TORTURE=1")
needs_nvcc = unittest.skipUnless(NVCC, "built without CUDA")


class Origin(ctypes.Structure):
    _fields_ = [("cuda_symbol", c_char_p), ("no_cpu_form", c_char_p)]


class Kernel(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("cpu", ctypes.CFUNCTYPE(c_int, *[c_void_p] * 3)),
                ("max_shared_bytes", c_uint32), ("reserved", c_uint32), ("origin", POINTER(Origin))]


class Signature(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("params", c_void_p), ("param_count", c_uint32),
                ("max_threads", c_uint32)]


class Module(ctypes.Structure):
    _fields_ = [("size", c_uint32), ("kernel_count", c_uint32), ("kernels", POINTER(Kernel)),
                ("cuda_image", c_void_p), ("cuda_image_size", c_size_t), ("opencl", c_char_p),
                ("signatures", POINTER(Signature)), ("signature_count", c_uint32)]

    def image(self):
        return ctypes.string_at(self.cuda_image, self.cuda_image_size)

    def by_name(self):
        return {each.name.decode(): each for each in self.kernels[:self.kernel_count]}

    def signature(self, name):
        return {each.name.decode(): each for each in self.signatures[:self.signature_count]}[name]

    def run(self, name, threads, words=64):
        """What one block writes to the kernel's only argument."""
        grid, out = (c_uint32 * 12)(1, 1, 1, threads, 1, 1, 64), (c_int * words)()
        args = (c_void_p * 1)(ctypes.addressof(out))
        return ["fault"] if self.by_name()[name].cpu(grid, (c_uint32 * 3)(), args) else list(out)

    def results(self):
        """The first word that one thread writes, for each kernel that has a CPU form."""
        return {name: self.run(name, 1)[0] for name, each in self.by_name().items() if each.cpu}

    def lacks(self):
        return {name: each.origin[0].no_cpu_form.decode()
                for name, each in self.by_name().items() if not each.cpu}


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
        path = self.folder / f"module-{len(list(self.folder.glob('*.so')))}.so"
        self.command(*CC, "-shared", "-Wl,--no-undefined,-z,noexecstack,--fatal-warnings",
                     *objects, "-lm", "-o", path)
        library = ctypes.CDLL(str(path))
        return lambda name: Module.in_dll(library, name)

"""load(): compiling and caching a .cu file, and images."""

import asyncio
import codecs
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import evgpu
import harness
from harness import KERNELS, Case, main, words

SOURCE = '#include "../a $value.h"\n__global__ void set(unsigned *x) { *x = VALUE; }\n'
# The stand-in runs the kernel of that name in kernels.cu.
ADD = 'extern "C" __global__ void add(unsigned *, const unsigned *, unsigned) {}\n'


class InAFolder(Case):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.folder / "cache")))
        self.programs = self.enterContext(mock.patch("subprocess.run", wraps=subprocess.run))

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path


class Sources(InAFolder):
    async def value_from(self, path):
        module, out = await self.device.load(path, options=["--no-cuda", "-O0"]), words(0)
        await self.do("launch", module["set"], 1, 1, out)
        return out[0]

    async def test_a_source_is_compiled_once_for_its_content_and_its_headers(self):
        self.write("one/a $value.h", "#define VALUE 1\n")
        path = self.write("one/my kernels/é #1.cu", SOURCE)
        self.assertEqual(await asyncio.gather(self.value_from(path), self.value_from(str(path))),
                         [1, 1])
        once = self.programs.call_count
        shutil.copytree(self.folder / "one", self.folder / "two")
        self.assertEqual(await self.value_from(moved := self.folder / "two/my kernels/é #1.cu"), 1)
        self.assertEqual((once, self.programs.call_count), (2, 2))
        self.write("two/a $value.h", "#define VALUE 2\n")
        self.assertEqual([await self.value_from(each) for each in (moved, path)], [2, 1])
        self.assertEqual(self.programs.call_count, 4)
        self.assertEqual(len(list(self.folder.glob("cache/evgpu/*.so"))), 2)

    async def test_the_manual_s_chain(self):
        page = (harness.SOURCE / "docs/python.md").read_text()
        code = re.findall(r"```python\n(.*?)```", page, re.S)
        self.write("kernels.cu", "__global__ void scale(float *x, float by) "
                   "{ x[blockIdx.x * blockDim.x + threadIdx.x] *= by; }")
        exec(code[1].replace("timeout=5", ""), names := {"numpy": np})
        with contextlib.chdir(self.folder), mock.patch.dict(os.environ, CUDA_HOME="none", NVCC=""):
            taken = await names["doubled"](self.device, np.arange(512, dtype=np.float32))
        self.assertEqual(taken.tolist(), list(range(0, 1024, 2)))

    async def test_a_library_that_has_been_rebuilt_is_loaded_anew(self):
        describe = evgpu._kernels.description_in  # the two have different symbols
        for built, name in (KERNELS, "add"), (harness.BUILD / "bench/python/bench.so", "twice"):
            path = self.write("k.so", built.read_bytes())
            with mock.patch("evgpu._kernels.description_in", lambda library, _: describe(
                    library, f"{built.stem}_module")):
                (await self.device.load(path))[name]

    async def test_what_cannot_be_loaded_says_why(self):
        with self.assertRaisesRegex(evgpu.Error, r"bad\.cu:1:.*nothing"):
            await self.value_from(self.write("bad.cu", "__global__ void set() { nothing++; }"))
        with self.assertRaises(FileNotFoundError):
            await self.device.load(self.folder / "absent.cu")
        with self.assertRaisesRegex(evgpu.Error, "defines other_module"):
            await self.device.load(self.write("other.so", KERNELS.read_bytes()))
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.folder / "bad.cu")), \
                self.assertRaisesRegex(evgpu.Error, "set XDG_CACHE_HOME"):
            await self.device.load(self.folder / "bad.cu")


class OnCuda(InAFolder):
    name = "cuda"

    def nvcc(self, *options):
        out = self.folder / "image"
        subprocess.run([os.environ["NVCC"], "-arch=compute_80", *options, self.write("add.cu", ADD),
                        "-o", out], check=True)
        return out.read_bytes()

    async def adds(self, module, value):
        x = await self.upload(words(1))
        await self.do("launch", module["add"], 1, 1, x, x, value)
        self.assertEqual(await self.download(x), [3])

    async def test_a_source(self):
        await self.adds(await self.device.load(self.write("add.cu", ADD), options=["-arch=80"]), 2)

    async def test_ptx_takes_only_numpy_s_numbers(self):
        ptx = self.nvcc("-ptx")
        for data in (ptx, codecs.BOM_UTF8 + ptx.replace(b"\n", b"\r\n"),
                     ptx.decode().encode("utf-16")):
            module = await self.device.load(self.write("add.txt", data))
            await self.adds(module, np.uint32(2))
        for value, error in (2, TypeError), (np.uint64(2), ValueError):
            with self.assertRaisesRegex(error, "NumPy scalar|8 bytes"):
                await self.adds(module, value)
        with self.assertRaisesRegex(evgpu.Error, "cannot load"):
            await self.device.load(self.write("empty.ptx", "not PTX"))

    async def test_fatbins_and_cubins(self):
        fatbin = self.nvcc("-fatbin", "-code=sm_80,compute_80", "--no-compress")
        await self.adds(await self.device.load(self.write("add.bin", fatbin)), np.uint32(2))
        with self.assertRaisesRegex(evgpu.Error, "cut off"):
            await self.device.load(self.write("short.fatbin", fatbin[:-9]))
        with self.assertRaisesRegex(evgpu.Error, r"kernels=\[\.\.\.\]"):
            await self.device.load(self.write("hidden", fatbin.replace(b".entry", b"??????")
                                              .replace(b".nv.const", b"?????????")))
        # The stand-in reads only PTX, so a cubin gets no further than its names.
        cubin = self.write("add.cubin", self.nvcc("-cubin", "-code=sm_80"))
        self.assertEqual(evgpu._kernels.prepare(str(cubin), [], ["more"], True)[1], ("more", "add"))


if __name__ == "__main__":
    main()

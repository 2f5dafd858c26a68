"""Preprocesses the source for the CPU as nvcc does for a GPU, with the same macros and headers, but
with the emulator in place of CUDA's built-ins."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path

from image import Toolkit
from opencl import INCLUDE
from options import newest_arch
from programs import Programs
from tokens import Refusal, Source, encode, without_files

HERE = Path(__file__).resolve().parent
# Installed, it has its own copy of evgpu.h.
PUBLIC_HEADERS = HERE / "include" if (HERE / "include").is_dir() else HERE.parent.parent / "include"
OWN_HEADERS = HERE / "emulator/toolkit"
TEMPORARY = "/evgpu-compile"  # what the temporary folder is called in the object

# The toolkit's headers of which only the macros are used: the emulator has the rest, or it is only
# for a GPU or the host. That includes each folder. The others, such as cuComplex.h, are compiled.
ONLY_MACROS = re.compile(r"""(crt|cccl|cub|cuda|thrust|nv|nvtx3|nccl_device|cooperative_groups)/.*
    | (sm_|device_(?!types)|vector_|cuda_(runtime|device_runtime|fp16|bf16|pipeline|awbarrier)
       |(texture|surface)_(?!types)|(common|driver|math)_functions|channel_descriptor
       |cooperative_groups)\w*\.h(pp)?""", re.X)
# A distribution may put the toolkit's headers among the system's.
OF_TOOLKIT = re.compile(r"cu|nv|nccl|npp|(builtin|driver|library|surface|texture)_types|mma\.h|"
                        r"math_constants|host_(config|defines)")

# With no toolkit, these are empty but for the macros of its version.
STAND_INS = {"cuda.h": "#define CUDA_VERSION 13000",
             "cuda_runtime.h": "#define CUDART_VERSION 13000",
             **dict.fromkeys("""cuda_runtime_api.h device_atomic_functions.h device_functions.h
                 device_launch_parameters.h math_functions.h vector_functions.h vector_types.h
                 cuda_profiler_api.h""".split(), "")}
# So are its libraries' headers, once met. An #if on their versions is an error.
LIBRARY = r"""((?: (?:cub|thrust|cuda|nvtx3|cooperative_groups)(?:/\w+)+ | mma | nccl | cuComplex
    | cu(?:blas|dnn|fft|rand|solver|sparse)\w* | cuda_(?:fp[468]|pipeline) )(?:\.h|\.cuh)?)"""
MISSED_LIBRARY = re.compile(rf"fatal[ ]error:[ ]'?{LIBRARY}[:']", re.X)
FOUND_LIBRARY = re.compile(rf'^\#[ ]1[ ]"([^"\n]*?)/(?:cccl/)?{LIBRARY}"[ ]1', re.X | re.M)
UNKNOWN_VERSIONS = "".join(f"#define {name} (1 / 0)\n" for name in """CCCL_VERSION CUB_VERSION
    THRUST_VERSION CUBLAS_VERSION CUBLAS_VER_MAJOR CUDNN_VERSION CUDNN_MAJOR CUFFT_VERSION
    CURAND_VERSION CUSOLVER_VERSION CUSPARSE_VERSION NCCL_VERSION_CODE NCCL_MAJOR""".split())
STAND_IN_MACROS = ["-D__CUDACC__", "-D__NVCC__", "-D__CUDACC_VER_MAJOR__=13",
                   "-D__CUDACC_VER_MINOR__=0", "-D__CUDACC_VER_BUILD__=0"]


class Preprocessor:
    def __init__(self, programs: Programs, flags: list[str], macros: Path,
                 toolkit: Toolkit | None) -> None:
        self.programs, self.options = programs, programs.options
        self.folder = programs.folder / "toolkit"
        self.folder.mkdir()
        self.toolkit = toolkit
        self.includes = list(self.options.includes)
        first = ["-include", str(HERE / "emulator/cuda.hpp"), "-include", "cuda_runtime.h"]
        if toolkit:
            self.link_headers(toolkit.headers)
            self.includes = [each for each in self.includes + toolkit.folders
                             if Path(each).resolve() != toolkit.headers]
            first = [*toolkit.macros, "-D__NV_NO_HOST_COMPILER_CHECK", "-DEVGPU_HAS_TOOLKIT",
                     *first, *(word for each in toolkit.included for word in ("-include", each))]
            folders = [*self.includes, str(self.folder)]
        else:
            for name, text in STAND_INS.items():
                (self.folder / name).write_text(text + "\n")
            arch = newest_arch(self.options) * 10
            first = [*STAND_IN_MACROS, f"-D__CUDA_ARCH__={arch}", f"-D__CUDA_ARCH_LIST__={arch}",
                     *first]
            folders = [str(self.folder), *self.includes]
        self.command = [*programs.cxx, *flags, "-E", "-x", "c++", *first, "-include", str(macros),
                        *(f"-I{each}" for each in (PUBLIC_HEADERS, OWN_HEADERS, *folders))]

    def link_headers(self, headers: Path) -> None:
        """They include each other by relative names, so the emulator's can replace some only in a
        folder that lacks those."""
        for path in headers.iterdir():
            if (OF_TOOLKIT.match(path.name) or ONLY_MACROS.match(path.name + "/")) and (
                    path.name == "math_constants.h" or not (OWN_HEADERS / path.name).is_file()):
                (self.folder / path.name).symlink_to(path)

    def in_toolkit(self, file: str) -> str:
        """Its name there, or "" if it is not the toolkit's."""
        for folder in (f"{TEMPORARY}/toolkit/", *([f"{self.toolkit.headers}/"] if self.toolkit
                                                  else [])):
            name = file[len(folder):]
            if file.startswith(folder) and os.path.lexists(self.folder / name.split("/")[0]):
                return name
        return ""

    def copy(self, texts: dict[str, str]) -> str:
        """Writes these in place of the user's files, so that they include each other."""
        copies = {Path(file).resolve(): self.programs.folder / f"copy-{number}"
                  for number, file in enumerate(texts)}

        def redirect(match: re.Match[str], file: str) -> str:
            folders = [os.path.dirname(file)] * (match[1] == '"') + self.includes
            found = [path.resolve() for path in (Path(each, match[2] or "") for each in folders)
                     if path.is_file()]
            if not match[1] or not found or (OWN_HEADERS / match[2]).exists():
                return match[0]
            return f'#include "{copies.get(found[0], found[0])}"'

        for file, text in texts.items():
            text = INCLUDE.sub(lambda match: redirect(match, file), text)
            name = re.sub(r'["\\]', r"\\\g<0>", file).replace("\n", r"\n")
            copies[Path(file).resolve()].write_bytes(encode(f'#line 1 "{name}"\n{text}\n'))
        return str(copies[Path(self.options.source).resolve()])

    def text_of(self, inputs: list[str]) -> str:
        """Headers may be there without nvcc. They are passed over, so that it works the same."""
        while True:
            try:
                text = self.programs.run(*self.command, *inputs)
                met = [] if self.toolkit else [
                    name for folder, name in FOUND_LIBRARY.findall(text)
                    if os.path.exists(f"{folder}/driver_types.h")]
                if not met or (self.folder / met[0]).exists():
                    return text
            except Refusal as refusal:
                met = MISSED_LIBRARY.findall(str(refusal))
                if self.toolkit or not met or (self.folder / met[0]).exists():
                    raise
            (self.folder / met[0]).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / met[0]).write_text(UNKNOWN_VERSIONS + "#include <cuda_bf16.h>\n" *
                                              met[0].startswith(("cublas", "mma", "cuda_fp")))

    def run(self, texts: dict[str, str] | None = None) -> Source:
        """`texts` replace the files that an earlier run read."""
        inputs = [self.options.source]
        if texts:  # a macro may name a header, which is then not redirected
            inputs = ["-iquote", os.path.dirname(inputs[0]) or ".", self.copy(texts)]
        # So that the same source gives the same object.
        text = self.text_of(inputs).replace(str(self.programs.folder), TEMPORARY)
        text = without_files(text, lru_cache(None)(
            lambda file: bool(ONLY_MACROS.fullmatch(self.in_toolkit(file)))))
        return Source(text, ("<", f"{HERE}/", f"{PUBLIC_HEADERS}/"))

    def user_s_files(self, source: Source) -> list[str]:
        return [self.options.source] + [file for file in source.files
                                        if os.path.isfile(file) and not self.in_toolkit(file)]

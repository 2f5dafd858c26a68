"""A module's OpenCL source: a file of OpenCL C, or the CUDA source adapted to it."""

from __future__ import annotations

import re
from pathlib import Path

from options import Options
from tokens import Refusal, decode

# Comments and literals come first, so that nothing inside them is taken for code.
NOT_CODE = r"""//[^\n]*|/\*.*?\*/|"(?!C")(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
INCLUDE = re.compile(NOT_CODE + r'|^[ \t]*#[ \t]*include[ \t]*([<"])([^">\n]+)[">]', re.S | re.M)
KERNEL = re.compile(NOT_CODE + r'|extern\s*"C"(?=\s*(\{)?)'
                    r"|(\b__global__\b(?:[^(){};]|__launch_bounds__\s*\([^()]*\))*\()([^()]*)",
                    re.S)
FLOAT_FUNCTIONS = """acos asin atan atan2 cbrt ceil copysign cos cosh erf exp exp2 expm1 fabs floor
    fma fmax fmin fmod hypot log log10 log1p log2 pow rint round rsqrt sin sinh sqrt tan tanh
    trunc""".split()
PRELUDE = """\
typedef char int8_t; typedef short int16_t; typedef int int32_t; typedef long int64_t;
typedef uchar uint8_t; typedef ushort uint16_t; typedef uint uint32_t; typedef ulong uint64_t;
#define __global__ __kernel
#define __device__
#define __host__
#define __forceinline__
#define __constant__ __constant
#define __shared__ __local
#define __restrict__ restrict
#define __launch_bounds__(threads, ...)
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define EVGPU_XYZ(get) ((uint3)((uint)get(0), (uint)get(1), (uint)get(2)))
#define threadIdx EVGPU_XYZ(get_local_id)
#define blockIdx EVGPU_XYZ(get_group_id)
#define blockDim EVGPU_XYZ(get_local_size)
#define gridDim EVGPU_XYZ(get_num_groups)
#define atomicExch atomic_xchg
#define atomicCAS atomic_cmpxchg
""" + "".join(f"#define {name}f {name}\n" for name in FLOAT_FUNCTIONS) + "".join(
    f"#define atomic{name} atomic_{name.lower()}\n"
    for name in ("Add", "Sub", "Min", "Max", "And", "Or", "Xor"))


def plain_text(data: bytes) -> str:
    """Without a byte order mark, and with plain line ends."""
    return re.sub(r"\r\n?", "\n", decode(data).lstrip("\ufeff"))


def read_text(path: str) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Refusal(f"{path} is in UTF-16, which compilers do not read; save it as UTF-8")
    if b"\0" in data:
        raise Refusal(f"{path} is not text: it has a NUL byte")
    return plain_text(data)


def line_directive(line: int, path: str) -> str:
    name = re.sub(r'[^ -~]|["\\]', "_", Path(path).name)
    return f'#line {line} "{name}"\n'


def paste(path: str, options: Options, files: list[str], within: tuple[Path, ...] = ()) -> str:
    """An OpenCL runtime has no files to include, so the user's headers are pasted in. One that is
    not found may be under an #if that is false there, so its line stays."""
    text, real = read_text(path), Path(path).resolve()
    files.append(path)

    def include(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        folders = [str(Path(path).parent)] * (match[1] == '"') + options.includes
        found = next((each for each in (Path(folder, match[2]) for folder in folders)
                      if each.is_file()), None)
        if not found:
            return "" if options.opencl_shared and match[1] == "<" else match[0]
        if found.resolve() in (*within, real):
            return ""
        return (paste(str(found), options, files, (*within, real)) + "\n" +
                line_directive(text.count("\n", 0, match.start()) + 1, path))

    pasted, once = re.subn(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b", "", INCLUDE.sub(include, text))
    pasted = line_directive(1, path) + pasted
    if once:
        guard = "EVGPU_ONCE_" + str([Path(file).resolve() for file in files].index(real))
        return f"#ifndef {guard}\n#define {guard}\n{pasted}\n#endif"
    return pasted


def adapt(match: re.Match[str]) -> str:
    """Drops extern "C", and puts a kernel's pointer parameters in the global address space."""
    if match[0].startswith("extern"):
        if match[1]:
            raise Refusal('--opencl-shared needs extern "C" before each kernel, not around them')
        return "\n" * match[0].count("\n")
    if not match[2]:
        return match[0]
    parameters = re.sub(r"/\*.*?\*/|//[^\n]*", lambda comment: "\n" * comment[0].count("\n"),
                        match[3], flags=re.S).split(",")
    return match[2] + ",".join(" __global " + each if "*" in each else each for each in parameters)


def source_of(options: Options, files: list[str]) -> str | None:
    """Adds the files that it reads to `files`."""
    macros = "".join(line + "\n" for line in options.macros)
    if options.opencl:
        return macros + paste(options.opencl, options, files)
    if options.opencl_shared:
        return PRELUDE + macros + KERNEL.sub(adapt, paste(options.source, options, files))
    return None

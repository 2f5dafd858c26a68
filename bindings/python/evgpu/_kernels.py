"""From the file that load() is given to what the library loads, with evgpu-compile and its cache.
It blocks, so it runs on a thread."""

import codecs
import ctypes
import fcntl
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from ._core import Error

TOOL = Path(__file__).parent / "_compile"
SYMBOL = "evgpu_python_module"
SETTINGS = "CXX", "CXXFLAGS", "NVCC", "NVCCFLAGS", "CUDA_HOME", "CUDA_PATH", "CPATH"
CLOSE_ON_EXEC = 1  # conda's Python has no os.memfd_create()
ELF, FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"
EM_CUDA = (190).to_bytes(2, "little")
# A kernel in PTX; in a cubin, the section for its parameters.
KERNEL = re.compile(rb"(?:\.entry\s+|\.nv\.constant0\.)([A-Za-z_$%][\w$]*)")
PTX = re.compile(rb"(?:\s|//[^\n]*\n|/\*.*?\*/)*+\.version\s", re.S)


def main() -> NoReturn:
    """The evgpu-compile command. Its modules import each other by bare names."""
    os.execv(sys.executable, [sys.executable, str(TOOL / "evgpu-compile"), *sys.argv[1:]])


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in parts)).hexdigest()


@functools.cache
def tool_digest() -> bytes:
    files = sorted(each for each in TOOL.rglob("*") if each.suffix in (".py", ".h", ".hpp"))
    return digest(*map(Path.read_bytes, files), os.uname().machine.encode()).encode()


def cache_folder() -> Path:
    named = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(named if os.path.isabs(named) else Path.home() / ".cache") / "evgpu"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot keep compiled kernels in {folder}: {error.strerror}; "
                    "set XDG_CACHE_HOME to a folder that can be written") from None
    return folder


def run(*command: str | Path) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        raise Error(result.stderr.decode(errors="replace").strip() or f"{command[0]} failed")


def compile_in(work: Path, source: Path, options: list[str]) -> list[str]:
    """Makes module.so. Returns the headers, relative to the source, so that both can move."""
    run(sys.executable, TOOL / "evgpu-compile", *options, "--name", SYMBOL, "-MF", work / "rule",
        "-o", work / "module.o", source)
    found = [name for name in ("c++", "g++", "clang++") if shutil.which(name)]
    named = os.environ.get("CXX", "")
    linker = [named] if shutil.which(named) else shlex.split(named) or found[:1]
    run(*linker, "-shared", "-pthread", work / "module.o", "-Wl,--as-needed", "-lm", "-o",
        work / "module.so")
    # After the first rule, each header has a line of its own.
    lines = os.fsdecode((work / "rule").read_bytes()).replace("\\\n", "").splitlines()[1:]
    paths = (re.sub(r"\\([ \t#:])", r"\1", line[:-1]).replace("$$", "$") for line in lines)
    return [os.path.relpath(Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path)),
                            source.parent) for path in paths]


def library_name(key: str, source: Path, headers: list[str]) -> str:
    return digest(key.encode(), *((source.parent / each).read_bytes() for each in headers)) + ".so"


def open_compiled(source: Path, text: bytes, options: list[str]) -> ctypes.CDLL:
    """KEY.headers lists what the source included when it was last compiled, and is the lock. A
    library's name also depends on those files."""
    settings = [options, [os.environ.get(name) for name in SETTINGS]]
    if options:
        settings.append([os.getcwd()])  # for -I
    key, cache = digest(text, json.dumps(settings).encode(), tool_digest()), cache_folder()
    with open(cache / f"{key}.headers", "a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        try:
            record.seek(0)
            return ctypes.CDLL(str(cache / library_name(key, source, json.load(record))))
        except (OSError, ValueError):
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                work = Path(folder)
                began = work.stat().st_ctime_ns
                headers = compile_in(work, source, options)
                library = cache / library_name(key, source, headers)
                changed = (began < (source.parent / each).stat().st_ctime_ns for each in headers)
                if any(changed) or source.read_bytes() != text:
                    return ctypes.CDLL(str(work / "module.so"))  # of files that are no more
                (work / "module.so").replace(library)
            record.truncate(0)
            json.dump(headers, record)
            record.flush()
            return ctypes.CDLL(str(library))
        finally:
            fcntl.flock(record, fcntl.LOCK_UN)  # a child that was forked meanwhile has it too


@functools.cache
def open_library(content: bytes) -> ctypes.CDLL:
    """From a copy, since the loader would take a file that has been rebuilt for the one it has. The
    descriptor stays open, so that no other library gets its name."""
    fd = ctypes.CDLL(None, use_errno=True).memfd_create(b"evgpu kernels", CLOSE_ON_EXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(fd, "wb", closefd=False) as copy:
        copy.write(content)
    return ctypes.CDLL(f"/proc/self/fd/{fd}")


def description_in(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_uint32.in_dll(library, symbol))


def prepare(path: str, options: list[str], kernels: list[str],
            for_cuda: bool) -> tuple[int] | tuple[bytes, tuple[str, ...]]:
    """The address of an evgpu_module_desc, or an image and its kernels' names."""
    source = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    data = source.read_bytes()
    if data.startswith(ELF) and data[18:20] != EM_CUDA:
        symbol = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", source.stem) + "_module"
        try:
            return description_in(open_library(data), symbol),
        except (OSError, ValueError) as error:
            raise Error(f"{path} is no shared library that defines {symbol}: {error}") from None
    image = data.removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        image = data.decode("utf-16", errors="replace").encode()
    if not (data.startswith((ELF, FATBIN)) or PTX.match(image) or
            source.suffix.lower() in (".ptx", ".cubin", ".fatbin")):
        library = open_compiled(source, data, ["--require-cuda"] * for_cuda + options)
        return description_in(library, SYMBOL),
    names = tuple(dict.fromkeys([*kernels, *(name.decode() for name in KERNEL.findall(image))]))
    if not names and data.startswith(FATBIN):
        raise Error(f"{path} shows no kernel's name, so it is compressed: name them with "
                    "kernels=[...], or build it with nvcc --no-compress")
    return image, names

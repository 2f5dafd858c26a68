"""Builds the extension with the library's own sources in it, and packs evgpu-compile beside it.
A second extension has evgpu-bench's load generator."""

import importlib.metadata
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# An sdist has a copy of what it needs from the checkout.
ROOT = HERE / "library" if (HERE / "library").is_dir() else HERE.parent.parent
HEADER = ROOT / "include/evgpu/evgpu.h"
VERSION = ".".join(re.findall(r"#define EVGPU_VERSION_\w+ (\d+)", HEADER.read_text()))


def is_source(path: Path) -> bool:
    return path.suffix in (".c", ".h", ".hpp", ".py", ".mk") or path.name == "evgpu-compile"


def copy_sources(folder: Path, target: Path) -> None:
    for path in filter(is_source, folder.rglob("*")):
        copy = target / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def is_needed(source: Path) -> bool:
    """All of the library but OpenCL, peers and what needs libevent."""
    if source.parent.name == "ucx":
        return False
    if source.parent.name == "opencl":
        return source.name == "absent.c"
    return source.name != "absent.c" and b"#include <event2/" not in source.read_bytes()


def ucx_flags() -> list[str]:
    """Empty where UCX or libsodium is not installed."""
    try:
        return shlex.split(subprocess.run(
            ["pkg-config", "--cflags", "--libs", "ucx >= 1.13", "libsodium"], capture_output=True,
            text=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError):
        return []


def peer_sources() -> list[Path]:
    """Those of libevgpu-ucx, and the sentences for statuses, which it takes from libevgpu."""
    names = re.findall(r"\b\w+/\w+\.c\b", (ROOT / "src/ucx/ucx.mk").read_text())
    return [ROOT / "src" / name for name in [*names, "base/status.c"]]


def load_generator() -> list[Path]:
    """The files of evgpu-bench that are for any program, and the list that names them."""
    makefile = ROOT / "bench/Makefile.am"
    [names] = re.findall(r"^libload_la_SOURCES =(.*)", makefile.read_text().replace("\\\n", ""),
                         re.M)
    return [makefile, ROOT / "examples/common/size.h",
            *(ROOT / "bench" / name for name in names.split())]


def headers_of(package: str) -> str:
    paths = (Path(each.locate()) for each in importlib.metadata.files(package) or ())
    return next(str(folder) for path in paths for folder in path.parents if folder.name == "include"
                and path.suffix == ".h")


class BuildExtension(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        if extension.name == "evgpu._bench":
            extension.sources += [str(path) for path in load_generator() if path.suffix == ".c"]
            extension.include_dirs = [str(ROOT / folder)
                                      for folder in ("include", "bench", "examples/common")]
            super().build_extension(extension)
            return
        config = Path(self.build_temp, "config.h")
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(f'#define PACKAGE_VERSION "{VERSION}"\n#define HAVE_NVTX 1\n')
        sources = list(filter(is_needed, sorted((ROOT / "src").rglob("*.c"))))
        if extension.name == "evgpu._peers":
            sources, flags = peer_sources(), ucx_flags()
            extension.define_macros.append(("COMPILED_IN", "1"))
            extension.extra_compile_args += [flag for flag in flags if flag.startswith("-I")]
            extension.extra_link_args += flags
            extension.runtime_library_dirs = [flag[2:] for flag in flags if flag.startswith("-L")]
        extension.sources += map(str, sources)
        extension.depends = [str(config)]  # so it is never taken to be up to date
        extension.include_dirs = [self.build_temp, str(ROOT / "include"), str(ROOT / "src"),
                                  headers_of("nvidia-cuda-runtime"), headers_of("nvidia-nvtx")]
        super().build_extension(extension)


class BuildPython(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        tool = Path(self.build_lib, "evgpu/_compile")
        copy_sources(ROOT / "src/compile", tool)
        copy_sources(ROOT / "include", tool / "include")


class SourceDistribution(sdist):  # type: ignore[misc]
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        for folder in "src", "include":
            copy_sources(ROOT / folder, Path(base_dir, "library", folder))
        for path in load_generator():
            copy = Path(base_dir, "library", path.relative_to(ROOT))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)


setup(
    version=VERSION,
    ext_modules=[Extension(
        f"evgpu._{part}", sorted(f"{part}/{each.name}" for each in (HERE / part).glob("*.c")),
        define_macros=[("_GNU_SOURCE", "1")],
        extra_compile_args=["-std=gnu11", "-pthread", "-fvisibility=hidden", "-g0"],
        # nodelete: a thread that a lost device's driver never woke may still return into this code.
        extra_link_args=["-pthread", "-Wl,-z,nodelete,--version-script=core/exports.map"],
        libraries=["dl", "m"],
        py_limited_api=True) for part in ["core", "bench", *["peers"] * bool(ucx_flags())]],
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPython, "sdist": SourceDistribution},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

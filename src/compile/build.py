"""Runs the compilers: preprocess for the CPU, rewrite, make the CUDA image, compile, and hide every
symbol but the module's."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import opencl
from describe import describe
from options import USAGE, Misuse, Options, arch_flags, find_cxx, find_nvcc, parse
from rewrite import Module, Rewriter, lockstep_reduction
from tokens import Refusal, Source, decode, encode

HERE = Path(__file__).resolve().parent
# Installed, it has its own copy of evgpu.h.
PUBLIC_HEADERS = HERE / "include" if (HERE / "include").is_dir() else HERE.parent.parent / "include"

# The toolkit's headers: those whose contents emulator/ has, and those that cannot work.
BUILT_IN = """cuda.h cuda_runtime.h cuda_runtime_api.h device_atomic_functions.h device_functions.h
    device_launch_parameters.h math_functions.h vector_functions.h vector_types.h""".split()
UNSUPPORTED = """cooperative_groups.h cooperative_groups/reduce.h cub/cub.cuh cuComplex.h
    cuda/atomic cuda/barrier cuda/pipeline cuda_bf16.h cuda_fp8.h cuda_pipeline.h curand_kernel.h
    mma.h""".split()
ADVICE = ("Guard what only a GPU can do with #ifdef __CUDA_ARCH__, and give its kernel a CPU form "
          "with --cpu")

# Nothing may need the C++ runtime. CUDA code reads one type as another, and narrows in braces.
FIXED_FLAGS = ["-fPIC", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-lto",
               "-fno-strict-aliasing", "-fno-math-errno", "-Wno-narrowing", "-Wno-unknown-pragmas",
               "-fvisibility=hidden", "-U_FORTIFY_SOURCE", "-U_GLIBCXX_ASSERTIONS"]
PLAIN_PATH = re.compile(r"[\w ./+=@~-]*")
MAX_FRAME = 128 << 10  # half of STACK_BYTES in emulator/fibers.hpp
MAX_KERNELS = 4096


def note(sentence: str, place: str = "evgpu-compile") -> None:
    sys.stderr.buffer.write(encode(f"{place}: note: {sentence}\n"))
    sys.stderr.flush()


def for_make(path: str) -> str:
    return re.sub(r"([ \t#:])", r"\\\1", path).replace("$", "$$")


class Build:
    def __init__(self, options: Options, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.cxx = find_cxx(options)
        self.cxx_flags = [f"-std={options.std}", "-O2", *options.cxx_flags, *FIXED_FLAGS]
        self.files = [options.source]
        self.aliases: dict[str, str] = {}
        # In a file, because nvcc would split a value at its commas. It follows the built-in
        # headers, which a name such as T would break, so assert.h must see NDEBUG anew.
        self.macros = folder / "macros.h"
        self.macros.write_bytes(encode("".join(f'#line 1 "<command-line>"\n{line}\n'
                                               for line in options.macros) +
                                       "#include <assert.h>\n"))

    def run(self, *command: str | Path) -> bytes:
        """Its errors go to the user, with the user's own names for any aliases."""
        if self.options.verbose:
            print(shlex.join(map(str, command)), file=sys.stderr, flush=True)
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE if self.aliases else None)
        if result.stderr:
            sys.stderr.buffer.write(encode(self.unalias(decode(result.stderr))))
        if result.returncode < 0:
            raise Refusal(f"{command[0]} was ended by signal {-result.returncode}")
        if result.returncode:
            raise Refusal()
        return result.stdout

    def alias(self, folder: str) -> str:
        """nvcc splits a path at commas, and hands it to a shell with little quoting."""
        if PLAIN_PATH.fullmatch(folder):
            return folder
        link = self.folder / f"folder-{len(self.aliases)}-"
        link.symlink_to(os.path.abspath(folder))
        self.aliases[str(link)] = folder.rstrip("/")
        return str(link)

    def unalias(self, text: str) -> str:
        for alias, path in self.aliases.items():
            text = text.replace(alias, path)
        return text

    def source_for_nvcc(self) -> str:
        source = self.options.source
        folder, name = os.path.split(source)
        if PLAIN_PATH.fullmatch(name):
            return os.path.join(self.alias(folder), name)
        if re.search(r'["\n]', name):
            raise Refusal(f"nvcc cannot take a file whose name has a quote or a newline: {source}")
        wrapper = self.folder / "source.cu"
        wrapper.write_bytes(encode(f'#include "{self.alias(os.path.abspath(folder))}/{name}"\n'))
        return str(wrapper)

    def tool(self, name: str) -> str:
        """The one of binutils that goes with the compiler, which may be a cross compiler."""
        path = decode(self.run(*self.cxx, *self.options.cxx_flags,
                               f"-print-prog-name={name}")).strip()
        if not shutil.which(path):
            raise Refusal(f"there is no {name}; install binutils")
        return path

    def preprocess(self) -> Source:
        toolkit = self.folder / "toolkit"
        headers = {name: f'#line 1 "<{name}>"\n#error "<{name}> is not supported on the CPU. '
                         f'{ADVICE}"\n' for name in UNSUPPORTED}
        headers.update(dict.fromkeys(BUILT_IN, ""))
        # Only host code can use it, and it would bring a constructor from the C++ runtime.
        headers["iostream"] = "#include <istream>\n#include <ostream>\n"
        for name, text in headers.items():
            (toolkit / name).parent.mkdir(parents=True, exist_ok=True)
            (toolkit / name).write_text(text)
        includes = [toolkit, HERE / "emulator/toolkit", *self.options.includes]
        text = decode(self.run(
            *self.cxx, *self.cxx_flags, "-E", "-x", "c++", "-include", HERE / "emulator/cuda.hpp",
            "-include", self.macros, f"-I{PUBLIC_HEADERS}",
            *(f"-I{each}" for each in includes), self.options.source))
        # So that the same source gives the same object.
        text = text.replace(str(self.folder), "<evgpu-compile>")
        source = Source(text, ("<", f"{HERE}/", f"{PUBLIC_HEADERS}/"))
        self.files += source.files
        return source

    def check(self, module: Module) -> None:
        options = self.options
        for name in module.left_out:
            note(f'{name.text} is left out of the module, as it is not extern "C"', name.place)
        if not module.kernels:
            raise Refusal(f'{options.source} defines no extern "C" __global__ function')
        if len(module.kernels) > MAX_KERNELS:
            raise Refusal(f"{options.source} has {len(module.kernels)} kernels; the limit is "
                          f"{MAX_KERNELS}")
        for flag, names in (("--cpu", set(options.cpu_forms)),
                            ("--max-shared", set(options.max_shared))):
            for missing in sorted(names - set(module.kernels)):
                raise Refusal(f'{flag} names "{missing}", but the kernels of {options.source} are '
                              + ", ".join(module.kernels))
        for function in set(options.cpu_forms.values()) & set(module.kernels):
            raise Refusal(f'--cpu needs a function whose name is no kernel\'s, not "{function}"')

    def cuda_image(self) -> bytes | None:
        options = self.options
        archs = arch_flags(options)
        nvcc = [] if options.cuda is False else find_nvcc(options)
        if not nvcc:
            if options.cuda:
                raise Refusal("nvcc was not found; name it with --nvcc, or set $CUDA_HOME")
            if options.cuda is None:
                note(f"nvcc was not found, so {options.name} has no CUDA image and will not load "
                     "on a GPU (--no-cuda silences this)")
            return None

        image, rule = self.folder / "image.fatbin", self.folder / "image.d"
        # Not compressed: drivers older than the toolkit may not know its compression.
        self.run(*nvcc, "-fatbin", "--no-compress", f"-std={options.std}", *archs, "-x", "cu",
                 "-include", self.macros, *(f"-I{self.alias(each)}" for each in options.includes),
                 *options.nvcc_flags, "-MMD", "-MF", rule, "-MT", "image", "-o", image,
                 self.source_for_nvcc())
        paths = [self.unalias(re.sub(r"\\(.)", r"\1", line.rstrip("\\").strip()))
                 for line in decode(rule.read_bytes()).partition(":")[2].splitlines()]
        # It lists its own headers too. The rest adds those that only the GPU's code includes.
        foreign = (str(self.folder), *(os.path.dirname(path) + "/" for path in paths
                                       if path.endswith("/cuda_runtime.h")))
        self.files += [path for path in paths
                       if os.path.isfile(path) and not path.startswith(foreign)]
        return image.read_bytes()

    def compile(self, source: Source, module: Module, description: str) -> Path:
        unit, result = self.folder / "module.ii", self.folder / "module.o"
        unit.write_bytes(encode(source.edited() + description))
        flags = [f"-Wframe-larger-than={MAX_FRAME}"]
        is_clang = '\n# 1 "<built-in>" 1' in source.text[:4096]
        if is_clang:
            flags += ["-Werror=frame-larger-than", "-Wno-parentheses-equality", "-Wno-pass-failed",
                      "-Wno-unused-command-line-argument", "-fno-sanitize=function"]
        else:
            flags += [f"-Werror=frame-larger-than={MAX_FRAME}", "-fno-gnu-unique", "-Wno-psabi"]
        # A shadow stack would not follow the fibers, so the object must not claim to suit one.
        machine = decode(self.run(*self.cxx, *self.options.cxx_flags, "-dumpmachine"))
        if machine.startswith("x86_64"):
            flags.append("-fcf-protection=none")
        elif machine.startswith("aarch64"):
            flags.append("-mbranch-protection=none")
        try:
            self.run(*self.cxx, *self.cxx_flags, *flags, "-c", unit, "-o", result)
        except Refusal:
            if module.assembly:
                note(f"inline PTX is not supported on the CPU. {ADVICE}", module.assembly.place)
            raise
        return result

    def seal(self, result: Path) -> None:
        """Kernels may then share their names with other modules', and with the program's."""
        self.run(self.tool("objcopy"), "--remove-section=.group",
                 f"--keep-global-symbol={self.options.name}", result)
        nm = self.tool("nm")
        for number, name in enumerate(decode(self.run(nm, "-upP", result)).splitlines()):
            if re.match(r"_Z|__cxa_(?!atexit)|__gxx", name):
                readable = decode(self.run(nm, "-upC", result)).splitlines()[number].split(None, 1)
                raise Refusal(f"{self.options.source} uses {readable[1]} and does not define it. "
                              "Neither the C++ runtime nor another file's device code is linked")

    def write_rule(self, depfile: str) -> None:
        """Each header gets an empty rule too, so that removing one does not stop make."""
        files = [for_make(file) for file in dict.fromkeys(self.files)]
        targets = " ".join(self.options.targets) or for_make(self.options.output)
        Path(depfile).write_bytes(encode(f"{targets}: " + " \\\n ".join(files) + "\n" +
                                         "".join(f"{file}:\n" for file in files[1:])))

    def make(self) -> None:
        options = self.options
        opencl.read_text(options.source)
        for path in filter(None, (options.output, options.depfile)):
            if os.path.exists(path) and os.path.samefile(path, options.source):
                raise Refusal(f"writing {path} would overwrite the source")
            if not Path(path).parent.is_dir():
                raise Refusal(f"there is no folder {Path(path).parent} for {path}")
        source = self.preprocess()
        module = Rewriter(source, options.cpu_forms).run()
        lockstep = lockstep_reduction(source.tokens)
        if lockstep:
            note("this seems to count on a warp moving in step, which gives wrong results on the "
                 "CPU; put __syncwarp() between its reads and writes", lockstep.place)
        try:
            self.check(module)
        except Refusal:
            self.compile(source, module, "")  # a mistake in the source may have hidden a kernel
            raise
        description = describe(module, options, self.cuda_image(),
                               opencl.source_of(options, self.files))
        result = self.compile(source, module, description)
        self.seal(result)
        if options.depfile:
            self.write_rule(options.depfile)
        try:
            shutil.copyfile(result, options.output)
        except BaseException:
            if os.path.isfile(options.output):
                os.unlink(options.output)  # or make would take half an object for a new one
            raise


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options = parse(arguments)
        if options.help:
            print(USAGE, end="")
            return 0
        with tempfile.TemporaryDirectory(prefix="evgpu-compile-") as folder:
            Build(options, Path(folder)).make()
        return 0
    except OSError as error:
        problem = Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Refusal as refusal:
        problem = refusal
    except KeyboardInterrupt:
        return 130
    if str(problem):
        sys.stderr.buffer.write(encode(f"{problem}\n"))
    if isinstance(problem, Misuse):
        sys.stderr.buffer.write(b"evgpu-compile --help lists the options\n")
        return 2
    return 1

"""The command line, which follows a C compiler's, and the environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tokens import Refusal

USAGE = """\
usage: evgpu-compile [OPTION ...] FILE.cu [-o FILE.o]

Makes an object file that defines `const struct evgpu_module_desc FILE_module`, with the file's
kernels: for CUDA if nvcc is found, and for the CPU. It says which have no CPU form, and why.

  -o FILE                   the object (default: FILE.o, in the current folder)
  --name SYMBOL             what to call the module
  -I DIR, -D NAME[=VALUE], -U NAME, -std=c++NN
                            for both compilers
  -arch LIST                GPUs, such as 80,90 or sm_86 (default: 75,80,90). Newer ones use
                            its PTX. -gencode and -code work as nvcc's do
  -MD, -MF FILE, -MT NAME   write the headers used as a rule for make (default: FILE.d)
  --cpu KERNEL=FUNCTION     use this evgpu_cpu_fn, which you link, in place of emulating
  --max-shared KERNEL=BYTES allow more than 48 KiB of dynamic shared memory
  --opencl FILE             add OpenCL C source
  --opencl-shared           add the CUDA source itself, adapted to OpenCL C
  --no-cuda, --require-cuda leave the CUDA image out; fail if there is no nvcc
  --require-cpu             fail if a kernel has no CPU form
  --nvcc COMMAND            default: $NVCC, or nvcc in $CUDA_HOME, $PATH or /usr/local/cuda
  --cxx COMMAND             the C++ compiler for the CPU (default: $CXX, or c++)
  -Xnvcc FLAG, -Xcxx FLAG   for one compiler, as are $NVCCFLAGS and $CXXFLAGS
  -O*, -g*, -f*, -m*, -W*   for the C++ compiler (default: -O2)
  -v                        show the commands, and the kernels' names
"""
WITH_VALUE = {"-o", "--name", "-I", "-isystem", "-D", "-U", "-std", "-arch", "-code", "-gencode",
              "-MF", "-MT", "--cpu", "--max-shared", "--opencl", "--nvcc", "--cxx", "-Xnvcc",
              "-Xcxx"}
JOINED = ("-isystem", "-MF", "-MT", "-I", "-D", "-U", "-o")
SYNONYMS = {"--arch": "-arch", "--gpu-architecture": "-arch", "--std": "-std", "--output": "-o",
            "--generate-code": "-gencode", "-MMD": "-MD", "-h": "--help"}
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
MAX_SHARED = 256 << 10  # MAX_DYNAMIC_SHARED in emulator/block.hpp
Setting = TypeVar("Setting")


class Misuse(Refusal):
    """A mistake in the command line."""


@dataclass
class Options:
    source: str = ""
    output: str = ""
    name: str = ""
    includes: list[str] = field(default_factory=list)
    macros: list[str] = field(default_factory=list)  # as #define and #undef lines
    std: str = "c++17"
    archs: list[str] = field(default_factory=list)
    depfile: str | None = None  # "": beside the object
    targets: list[str] = field(default_factory=list)
    cpu_forms: dict[str, str] = field(default_factory=dict)
    max_shared: dict[str, int] = field(default_factory=dict)
    opencl: str = ""
    opencl_shared: bool = False
    cuda: bool | None = None  # None: if nvcc is found
    require_cpu: bool = False
    nvcc: str = ""
    cxx: str = ""
    nvcc_flags: list[str] = field(default_factory=list)
    cxx_flags: list[str] = field(default_factory=list)
    verbose: bool = False
    help: bool = False


def words_of(text: str, what: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise Misuse(f"cannot read {what}: {error}") from None


def command_of(text: str) -> list[str]:
    """A program whose path has a space, or one with arguments, such as "ccache g++"."""
    command = [text] if shutil.which(text) else words_of(text, text)
    if not command or not shutil.which(command[0]):
        raise Refusal(f'there is no program "{text}"')
    return command


def find_cxx(options: Options) -> list[str]:
    named = options.cxx or os.environ.get("CXX") or next(
        filter(shutil.which, ("c++", "g++", "clang++")), "")
    if not named:
        raise Refusal("there is no C++ compiler: install g++, or name one with --cxx")
    return command_of(named)


def find_nvcc(options: Options) -> list[str]:
    """Empty if there is none, and none was named."""
    named = options.nvcc or os.environ.get("NVCC")
    if named:
        return command_of(named)
    homes = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")))
    places = [f"{home}/bin/nvcc" for home in homes] or ["nvcc", "/usr/local/cuda/bin/nvcc"]
    return [place for place in places if shutil.which(place)][:1]


def parsed_archs(options: Options) -> list[tuple[int, str, bool]]:
    """Each one's number, its suffix, and whether it is to have machine code. Oldest first. Empty if
    the choice is left to nvcc."""
    if any(re.match(r"--?(gencode|generate-code|code|arch|gpu-)", flag)
           for flag in options.nvcc_flags) or options.archs in (["native"], ["all"], ["all-major"]):
        return []
    parsed = set()
    for arch in options.archs or ["75", "80", "90"]:
        match = re.fullmatch(r"(sm_?|compute_)?(\d+)\.?(\d)([af]?)", arch)
        if not match:
            raise Misuse(f'"{arch}" is no architecture; write it as 80, sm_80 or compute_80')
        parsed.add((int(match[2] + match[3]), match[4], match[1] != "compute_"))
    return sorted(parsed)


def newest_arch(options: Options) -> int:
    named = re.findall(r"(?:compute|sm)_(\d+)", " ".join(options.nvcc_flags + options.archs))
    return max([each[0] for each in parsed_archs(options)] or map(int, named), default=90)


def arch_flags(options: Options, apart: bool = False) -> list[str]:
    """Making PTX is most of nvcc's time, so all share the oldest one's unless they must be `apart`.
    A suffix ties PTX to its own GPU."""
    parsed = parsed_archs(options)
    if not parsed:
        return [f"-arch={arch}" for arch in options.archs]
    oldest = "compute_{}{}".format(*parsed[0])
    codes = {oldest: [oldest]}
    for number, suffix, is_real in parsed:
        own = f"compute_{number}{suffix}"
        virtual = own if apart or suffix or parsed[0][1] or not is_real else oldest
        codes.setdefault(virtual, []).append(f"sm_{number}{suffix}" if is_real else own)
    for number, _, _ in [each for each in parsed if apart and not each[1]][-1:]:
        codes[f"compute_{number}"].append(f"compute_{number}")  # for GPUs that are newer still
    return [f"-gencode=arch={virtual},code={code}"
            for virtual, each in codes.items() for code in dict.fromkeys(each)]


def setting_for(settings: dict[str, Setting], kernel: str) -> Setting | None:
    """One for a template's name, or an overloaded one, is for each kernel of that name."""
    return settings.get(kernel.replace(" ", ""), settings.get(re.split("[<(]", kernel)[0]))


def pair_of(flag: str, value: str, pattern: str, form: str) -> tuple[str, str]:
    match = re.fullmatch(rf"\s*([A-Za-z_].*)=\s*({pattern})\s*", value)
    if not match:
        raise Misuse(f'{flag} takes {form}, not "{value}"')
    return "".join(match[1].split()), match[2]


def take_value(options: Options, flag: str, value: str) -> None:
    lists = {"-I": options.includes, "-isystem": options.includes, "-MT": options.targets,
             "-Xnvcc": options.nvcc_flags, "-Xcxx": options.cxx_flags}
    if flag in lists:
        lists[flag].append(value)
    elif flag == "-D":
        name, equals, text = value.partition("=")
        options.macros += [f"#undef {name.partition('(')[0]}",
                           f"#define {name} {' '.join(text.splitlines()) if equals else 1}"]
    elif flag == "-U":
        options.macros.append(f"#undef {value}")
    elif flag == "-arch":
        options.archs += re.findall(r"[^\s,;]+", value)
    elif flag in ("-code", "-gencode"):
        options.nvcc_flags.append(f"{flag}={value}")
    elif flag == "--cpu":
        kernel, function = pair_of(flag, value, IDENTIFIER.pattern, "KERNEL=FUNCTION")
        options.cpu_forms[kernel] = function
    elif flag == "--max-shared":
        kernel, size = pair_of(flag, value, "[0-9]{1,12}", "KERNEL=BYTES")
        if int(size) > MAX_SHARED:
            raise Misuse(f"--max-shared gives {kernel} {size} bytes; the limit is {MAX_SHARED}")
        options.max_shared[kernel] = int(size)
    elif flag == "-std":
        if not re.fullmatch(r"(c|gnu)\+\+\w\w", value):
            raise Misuse(f"-std={value} is not C++, which CUDA source is")
        # The emulator needs C++17, which takes what was written for the earlier ones.
        options.std = "c++" + value[-2:] if value[-2] == "2" else "c++17"
    else:
        setattr(options, {"-o": "output", "-MF": "depfile"}.get(flag, flag[2:]), value)


def take_flag(options: Options, flag: str) -> None:
    if flag == "-MD":
        options.depfile = options.depfile or ""
    elif flag in ("--no-cuda", "--require-cuda"):
        options.cuda = flag == "--require-cuda"
    elif flag == "--require-cpu":
        options.require_cpu = True
    elif flag == "--opencl-shared":
        options.opencl_shared = True
    elif flag == "-v":
        options.verbose = True
    elif flag == "--help":
        options.help = True
    elif re.match(r"--?(use_fast_math|lineinfo|maxrregcount=|fmad=|ftz=|expt-|extended-)", flag):
        options.nvcc_flags.append(flag)
    elif re.match(r"-[OgfmW]|-w$|-pthread$", flag):
        options.cxx_flags.append(flag)
    elif flag not in ("-c", "-MP"):  # both are what it does anyway
        raise Misuse(f'unknown option "{flag}"; -Xnvcc and -Xcxx pass one to a compiler')


def parse(arguments: list[str]) -> Options:
    options = Options(nvcc_flags=words_of(os.environ.get("NVCCFLAGS", ""), "$NVCCFLAGS"),
                      cxx_flags=words_of(os.environ.get("CXXFLAGS", ""), "$CXXFLAGS"))
    sources: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        flag, equals, value = argument.partition("=")
        flag = SYNONYMS.get(flag, flag)
        joined = next((each for each in JOINED if argument.startswith(each)), "")
        if argument == "--":
            sources += rest
        elif not argument.startswith("-"):
            sources.append(argument)
        elif flag in WITH_VALUE:
            value = value if equals else next(rest, "")
            if not value:
                raise Misuse(f"{flag} needs a value")
            take_value(options, flag, value)
        elif joined:
            take_value(options, joined, argument[len(joined):])
        else:
            take_flag(options, SYNONYMS.get(argument, argument))
    if options.help:
        return options
    if len(sources) != 1 or not sources[0]:
        raise Misuse(f"it takes one source file, and was given {len(list(filter(None, sources)))}")

    options.source = "./" + sources[0] if sources[0].startswith("-") else sources[0]
    stem = Path(options.source).stem
    options.output = options.output or stem + ".o"
    options.name = options.name or re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", stem) + "_module"
    if not IDENTIFIER.fullmatch(options.name):
        raise Misuse(f'--name takes a C identifier, not "{options.name}"')
    if options.opencl and options.opencl_shared:
        raise Misuse("--opencl and --opencl-shared exclude each other")
    if options.depfile == "":
        options.depfile = os.path.splitext(options.output)[0] + ".d"
    return options

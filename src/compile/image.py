"""Runs nvcc: for the CUDA image, the kernels in it, and what it tells the preprocessor."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from options import arch_flags
from programs import Programs, say
from tokens import Refusal, decode, encode

PLAIN_PATH = re.compile(r"[\w ./+=@~-]*")
ENTRY = re.compile(r"^(?:\.\w+\s+)*\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{;]*)\{", re.M)
PARAM = re.compile(r"\.param\b[^,]*?\.[bfsu](\d+)\b[^,[]*(?:\[(\d+)\])?")


@dataclass
class Entry:
    """A kernel, as PTX declares it."""
    sizes: list[int]
    max_threads: int
    everywhere: bool = True  # in the code for each architecture


@dataclass
class Image:
    data: bytes
    entries: dict[str, Entry]  # by symbol
    files: list[str]


@dataclass
class Toolkit:
    """What nvcc gives the preprocessor for the newest architecture."""
    headers: Path = Path("/usr/include")
    macros: list[str] = field(default_factory=list)  # as options
    folders: list[str] = field(default_factory=list)
    included: list[str] = field(default_factory=list)


def read_entries(ptx: str) -> dict[str, Entry]:
    entries = {}
    for symbol, params, rest in ENTRY.findall(ptx):
        bound = re.search(r"\.(?:max|req)ntid\s+(\d+)(?:,\s*(\d+))?(?:,\s*(\d+))?", rest)
        x, y, z = map(int, bound.groups("1")) if bound else (0, 0, 0)
        entries[symbol] = Entry([int(bits) // 8 * int(count or 1)
                                 for bits, count in PARAM.findall(params)], x * y * z)
    return entries


class Nvcc:
    def __init__(self, programs: Programs, command: list[str], macros: Path) -> None:
        self.programs, self.options = programs, programs.options
        self.aliases: dict[str, str] = {}
        self.macros = macros
        # Not compressed: drivers older than the toolkit may not know its compression.
        self.command = [*command, "-fatbin", "--no-compress", f"-std={self.options.std}",
                        "-x", "cu"]

    def alias(self, folder: str) -> str:
        """nvcc splits a path at commas, and hands it to a shell with little quoting."""
        if PLAIN_PATH.fullmatch(folder):
            return folder
        link = self.programs.folder / f"folder-{len(self.aliases)}-"
        link.symlink_to(os.path.abspath(folder))
        self.aliases[str(link)] = folder.rstrip("/")
        return str(link)

    def unalias(self, text: str) -> str:
        for alias, path in self.aliases.items():
            text = text.replace(alias, path)
        return text

    def source(self) -> str:
        source = self.options.source
        folder, name = os.path.split(source)
        if PLAIN_PATH.fullmatch(name):
            return os.path.join(self.alias(folder), name)
        if re.search(r'["\n]', name):
            raise Refusal(f"nvcc cannot take a file whose name has a quote or a newline: {source}")
        wrapper = self.programs.folder / "source.cu"
        wrapper.write_bytes(encode(f'#include "{self.alias(os.path.abspath(folder))}/{name}"\n'))
        return str(wrapper)

    def toolkit(self) -> Toolkit:
        self.programs.run(*self.command, *arch_flags(self.options, apart=True),
                          *self.options.nvcc_flags, "--dryrun", "source.cu")
        commands = re.findall(r"(?m)^#\$ (.* -D__CUDA_ARCH__=(\d+) .*-E .*)", self.programs.said)
        if not commands:
            raise Refusal(f"{self.command[0]} --dryrun does not show how it preprocesses")
        toolkit, words = Toolkit(), iter(shlex.split(max(commands, key=lambda c: int(c[1]))[0]))
        for word in words:
            match = re.fullmatch(r"(-D|-U|-I|-isystem|-include)(.*)", word)
            flag, value = (match[1], match[2] or next(words)) if match else ("", "")
            if flag in ("-D", "-U"):
                toolkit.macros.append(flag + value)
            elif flag == "-include":
                toolkit.included += [value] * (value != "cuda_runtime.h")
            elif flag and os.path.isfile(f"{value}/cuda_runtime.h"):
                toolkit.headers = Path(value).resolve()
            elif flag:
                toolkit.folders.append(os.path.realpath(value))
        return toolkit

    def image(self, apart: bool) -> Image:
        """`apart`: whether to compile the source anew for each architecture."""
        folder = self.programs.folder / "nvcc"
        folder.mkdir()
        image, rule = folder / "image", folder / "rule"
        try:
            self.programs.run(
                *self.command, *arch_flags(self.options, apart), "-include", self.macros,
                *(f"-I{self.alias(each)}" for each in self.options.includes),
                *self.options.nvcc_flags, "--keep", "--keep-dir", folder, "-MMD", "-MF", rule,
                "-MT", "image", "-o", image, self.source())
        except Refusal as refusal:
            raise Refusal(said=self.unalias(str(refusal))) from None
        say(self.unalias(self.programs.said))

        # It makes PTX on the way, even for an image that has only machine code.
        each_arch = [read_entries(decode(path.read_bytes()))
                     for path in sorted(folder.glob("*.ptx"), key=lambda p: (len(p.name), p.name))]
        if not each_arch:
            raise Refusal("nvcc made no PTX with these options, so its kernels are not known")
        entries = {symbol: entry for each in each_arch for symbol, entry in each.items()}
        for symbol, entry in entries.items():
            entry.everywhere = all(symbol in each for each in each_arch)
            bounds = [each[symbol].max_threads for each in each_arch if symbol in each]
            entry.max_threads = max(bounds) if all(bounds) else 0

        paths = [self.unalias(re.sub(r"\\(.)", r"\1", line.rstrip("\\").strip()))
                 for line in decode(rule.read_bytes()).partition(":")[2].splitlines()]
        # It lists its own headers too.
        foreign = (str(self.programs.folder), *(os.path.dirname(path) + "/" for path in paths
                                                if path.endswith("/cuda_runtime.h")))
        return Image(image.read_bytes(), entries, [
            path for path in paths if os.path.isfile(path) and not path.startswith(foreign)])

"""Runs the compilers and binutils, and tells the user things."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from options import Options, find_cxx
from tokens import Refusal, decode, encode


def say(text: str) -> None:
    sys.stderr.buffer.write(encode(text))
    sys.stderr.flush()


def note(sentence: str, place: str = "evgpu-compile") -> None:
    say(f"{place}: note: {sentence}\n")


class Programs:
    def __init__(self, options: Options, folder: Path) -> None:
        self.options = options
        self.folder = folder  # for temporary files
        self.cxx = find_cxx(options)
        self.said = ""  # by the last program, on its standard error

    def run(self, *command: str | Path, given: str = "") -> str:
        """Returns its output. If it fails, the Refusal has its errors."""
        if self.options.verbose:
            say(shlex.join(map(str, command)) + "\n")
        # Some of what they say is read, so it must not be translated.
        result = subprocess.run(command, input=encode(given), capture_output=True,
                                env={**os.environ, "LC_ALL": "C"})
        self.said = decode(result.stderr)
        if result.returncode < 0:
            raise ChildProcessError(f"{command[0]} was ended by signal {-result.returncode}")
        if result.returncode:
            raise Refusal("" if self.said else f"{command[0]} failed", said=self.said)
        return decode(result.stdout)

    def binutils(self, name: str, *arguments: str | Path, given: str = "") -> str:
        """The one that goes with the compiler, which may be a cross compiler."""
        path = self.run(*self.cxx, *self.options.cxx_flags, f"-print-prog-name={name}").strip()
        if not shutil.which(path):
            raise FileNotFoundError(f"there is no {name}; install binutils")
        return self.run(path, *arguments, given=given)

    def demangle(self, symbols: list[str]) -> dict[str, str]:
        mangled = [each for each in symbols if each.startswith("_Z")]
        lines = mangled and self.binutils("c++filt", "--no-recurse-limit",
                                          given="\n".join(mangled)).splitlines()
        return {**dict(zip(symbols, symbols)), **dict(zip(mangled, lines))}

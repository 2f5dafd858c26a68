"""Reads the ABI off the built library and its headers. Run as a program, it rewrites the records:
libevgpu.abi for functions and structs, constants.txt for the values that are compiled into callers.
"""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

SOURCE = Path(os.environ["top_srcdir"])
BUILD = Path(os.environ["top_builddir"])
CC = shlex.split(os.environ["CC"])
INCLUDE = SOURCE / "include"
HEADERS = sorted((INCLUDE / "evgpu").glob("*.h"))
LIBRARY = BUILD / "src/.libs/libevgpu.so"
PEER_HEADER = INCLUDE / "evgpu/peer.h"
PEER_LIBRARY = BUILD / "src/.libs/libevgpu-ucx.so"
RECORD = SOURCE / "tests/library/abi/libevgpu.abi"
CONSTANTS = SOURCE / "tests/library/abi/constants.txt"


def output(*command, stdin=None):
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True,
                          check=True).stdout


def header_text(headers=HEADERS):
    return re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.S)


def constants():
    """A "NAME value" line for each enumerator and each macro without parameters."""
    text = header_text()
    names = set(re.findall(r"^#define (EVGPU_\w+) +\S", text, re.M))
    for body in re.findall(r"\benum\b[^{;]*\{(.*?)\}", text, re.S):
        names.update(re.findall(r"EVGPU_\w+", body))
    program = "".join(f'#include "{path}"\n' for path in HEADERS)
    program += "#include <stdio.h>\nint main(void) {\n"
    program += "".join(f'printf("{name} %lld\\n", (long long){name});\n' for name in sorted(names))
    with tempfile.TemporaryDirectory() as folder:
        output(*CC, "-I", INCLUDE, "-xc", "-", "-o", f"{folder}/print", stdin=program + "}")
        return output(f"{folder}/print")


def describe(library):
    return output("abidw", "--headers-dir", INCLUDE / "evgpu", "--drop-private-types",
                  "--exported-interfaces-only", "--drop-undefined-syms", "--no-architecture",
                  "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed", "--no-show-locs",
                  "--short-locs", "--type-id-style", "hash", library)


if __name__ == "__main__":
    RECORD.write_text(describe(LIBRARY))
    CONSTANTS.write_text(constants())
    print(f"wrote {RECORD} and {CONSTANTS}")

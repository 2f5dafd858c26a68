"""Why something cannot run on the CPU, and the reading of the compiler's errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tokens import Token

# What the emulator leaves out, by a word in an error, on its line, or in an undefined symbol.
LEFT_OUT = [(re.compile(pattern), what) for pattern, what in (
    (r"\b(tex|surf)([123]D|Cubemap)\w*", "a texture or a surface"),
    (r"\b(nvcuda|wmma)\b", "tensor cores"),
    (r"\b(__pipeline_\w+|memcpy_async)", "an asynchronous copy"),
    (r"\bgrid_group::sync", "a barrier for the whole grid"),
    (r"\b(coalesced_(group|threads)|(labeled|binary)_partition|block_tile_memory|_wide_tile)",
     "a cooperative group that is no block and no tile of up to 32 threads"),
    (r"\b(this_cluster|cluster_group)", "a cluster of blocks"),
    (r"\b(cub|thrust|cuda)( ?::|' has not|'$)", "CUB, Thrust or libcu++"),
    (r"\{lambda\(", "a lambda from host code"),
    (r"\bcurand\w*", "cuRAND"),
    (r"\b__nv_fp[468]\w*", "floats of 8 bits or fewer"),
    (r"\b__[fd]\w+_r[zud]\b", "arithmetic that rounds other than to nearest"),
    (r"\boperator (new|delete)\b", "new or delete"),
    (r"\bframe size\b", "more than 128 KiB of local variables"))]
DIAGNOSTIC = re.compile(r"(.*?):(?:(\d+):)?(?:(\d+):)? +(?:((?:fatal )?error|note|warning): )?(.*)")


@dataclass
class Lack:
    sentence: str
    token: Token | None = None
    word: str = ""  # what the CPU does not know, in case a macro put it there
    errors: str = ""  # the compiler's, if this may be a mistake in the source

    def __str__(self) -> str:
        token = self.token
        return self.sentence + (f" ({os.path.basename(token.file)}:{token.line})" if token else "")


@dataclass
class Error:
    tag: str  # the made-up file that it is in or comes from, without its "@"; or ""
    column: str
    text: str

    @property
    def names(self) -> list[str]:
        """Those that it quotes, but for its suggestions."""
        quoted = re.findall(r"'([^']*)'", self.text.partition("; did you mean")[0])
        return re.findall(r"[\w$]+", " ".join(quoted))


def left_out(text: str, token: Token | None = None) -> Lack | None:
    for pattern, what in LEFT_OUT:
        match = pattern.search(text)
        if match:
            return Lack(f"it uses {what}", token, re.split(r"\W", match[0])[0])
    return None


def read_errors(said: str) -> Iterator[Error]:
    """An error in a header of the emulator's or the system's counts as being where the source asked
    for that template. gcc says where before the error, and clang after it."""
    asked_at, waiting = "", None
    for match in filter(None, map(DIAGNOSTIC.fullmatch, said.splitlines())):
        file, line, column, kind, text = match.groups("")
        tag = file[1:] if file.startswith("@") else ""
        if kind.endswith("error"):
            if waiting:
                yield waiting
            waiting = Error(tag or asked_at, column if tag else "", text)
        elif not line:
            asked_at = ""
        elif not kind:
            asked_at = asked_at or tag
        elif waiting and not waiting.tag and "requested here" in text:
            waiting.tag = tag
    if waiting:
        yield waiting

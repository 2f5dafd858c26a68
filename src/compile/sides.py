"""Chooses the side of an #if on __CUDA_ARCH__. The CPU takes the GPU's, since that is what the
kernel means. Where that side has what the CPU lacks, the side for no GPU can stand in, but only if
it seems to do the same work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opencl import NOT_CODE, plain_text
from tokens import Token

DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|el|endif)(?:\\\n|.)*", re.M)
ARCH = re.compile(r"\b__CUDA_ARCH__\b")
ONLY_WHETHER_DEFINED = re.compile(r"(defined[\s(]*|#\s*(el)?ifn?def\s+)__CUDA_ARCH__")
VARIES = re.compile(r"__CUDA_ARCH|NV_IF_|NV_DISPATCH_|#\s*include\s*[<\"]"
                    r"(cuda_(bf16|fp8|pipeline)|cooperative_|cub/|cuda/|thrust/)")

# Code that is written for one host thread leaves these out. Each has its C++ and its PTX names.
BETWEEN_THREADS = [re.compile(each) for each in (
    r"__sync(threads|warp)|_sync\b|\b(sync|m?bar|barrier|shfl|vote|w?mma|ldmatrix|activemask)\b",
    r"(?i)atomic|__sync_|\b(atom|red)\.",
    r"threadIdx|blockIdx|thread_rank|%(tid|ctaid|lane|warpid)")]
CONSTANT = r"(-?[\d.]+\w*|false|true|nullptr|\w*\s*\{\s*\}|\w+\s*\(\s*0?\s*\))"
NOTHING = (rf"(\(\s*void\s*\)[^;]*;|\w*UNUSED\w*\s*\([^;]*;|return\s*{CONSTANT}?\s*;|"
           rf"\*?\w+\s*=\s*{CONSTANT}\s*;|printf\s*\([^;]*;|[\s;\\])*")
# A side, a function or a macro that does nothing, or only fails.
PLACEHOLDER = re.compile(rf"""\A{NOTHING}\Z | \)\s*\{{{NOTHING}\}}
    | \#\s*define\s+\w+\([^)]*\)[ \t]*(\(?{CONSTANT}\)?|\(\(void\)0\))?[ \t]*$
    | \b(__trap|abort|__builtin_(trap|unreachable))\b | assert\s*\(\s*(0|false)""", re.M | re.X)


@dataclass(frozen=True)
class Side:
    """Of a conditional."""
    file: str
    directives: tuple[tuple[int, int], ...]  # the start and end of each, up to its #endif
    number: int

    def span(self, number: int) -> tuple[int, int]:
        return self.directives[number][1], self.directives[number + 1][0]


def without_comments(text: str) -> str:
    """Of the same length. A directive goes on through a comment's lines."""
    def blank(match: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", match[0]).replace(" \n", "\\\n")
        return spaces if match[0][0] == "/" else match[0]

    return re.sub(NOT_CODE, blank, text, flags=re.S)


class Sides:
    def __init__(self, files: list[str]) -> None:
        self.originals = {file: plain_text(Path(file).read_bytes()) for file in files}
        self.texts = {file: without_comments(text) for file, text in self.originals.items()}

    def vary_by_architecture(self) -> bool:
        return any(VARIES.search(ONLY_WHETHER_DEFINED.sub("", text))
                   for text in self.texts.values())

    def all(self) -> Iterator[Side]:
        """Inner ones first."""
        for file, text in self.texts.items():
            opened: list[list[tuple[int, int]]] = []
            for match in DIRECTIVE.finditer(text) if ARCH.search(text) else ():
                opened += [[]] * (match[1] == "if" or not opened)
                opened[-1].append(match.span())
                if match[1] == "endif":
                    spans = tuple(opened.pop())
                    if any(ARCH.search(text, *span) for span in spans):
                        yield from (Side(file, spans, number) for number in range(len(spans) - 1))

    def having(self, token: Token, word: str) -> Iterator[Side]:
        """Those that hold the token, or that may have put the word there by a macro."""
        for side in self.all():
            text, (start, end) = self.texts[side.file], side.span(side.number)
            if side.file == token.file and text.count("\n", 0, start) + 1 < token.line <= \
                    text.count("\n", 0, end):
                yield side
            elif word and re.search(rf"#\s*define\b(\\\n|.)*\b{re.escape(word)}\b",
                                    text[start:end]):
                yield side

    def avoiding(self, avoided: list[Side]) -> dict[str, str]:
        """Each file's text, in which these conditionals do not see __CUDA_ARCH__. Each is an error
        if that leads to a side which cannot stand in."""
        edits: dict[str, dict[tuple[int, int], str]] = {}
        for side in avoided:
            text = self.texts[side.file]
            for_gpu = text[slice(*side.span(side.number))]
            for number, span in enumerate(side.directives):
                directive = ARCH.sub("__EVGPU_NO_ARCH__", text[slice(*span)])
                line = text.count("\n", 0, span[1]) + 1
                if number + 1 < len(side.directives):
                    other = text[slice(*side.span(number))]
                    if number == side.number or PLACEHOLDER.search(other) or any(
                            each.search(for_gpu) and not each.search(other)
                            for each in BETWEEN_THREADS):
                        directive += "\n#error"
                elif not re.match(r"\s*#\s*else", text[slice(*side.directives[-2])]):
                    directive = "#else\n#error\n" + directive
                edits.setdefault(side.file, {})[span] = f"{directive}\n#line {line + 1}"
        changed = dict(self.originals)
        for file, own in edits.items():
            for (start, end), directive in sorted(own.items(), reverse=True):
                changed[file] = changed[file][:start] + directive + changed[file][end:]
        return changed

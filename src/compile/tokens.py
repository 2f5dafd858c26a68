"""Splits the preprocessor's output into tokens that know the user's file and line, and edits it
without moving a line."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"([ \d]*)$', re.M)
TOKEN = re.compile(r"""
    ^[ \t]*\#.*
  | (?:u8|[uUL])?R"([^ ()\\\n]{0,16})\((?s:.*?)\)\1"
  | (?:u8|[uUL])?"(?:[^"\\\n]|\\.)*"
  | (?:u8|[uUL])?'(?:[^'\\\n]|\\.)*'
  | \.?\d(?:[eEpP][-+]|'\w|[\w.])*
  | [\w$]+ | <<< | <<=? | >>= | :: | -> | \+\+ | -- | [-+*/%&|^<>=!]= | \S
""", re.M | re.X)
CUDA_WORD = re.compile(r"__(device|global|shared|constant)__")
# What a cut leaves: line markers, and pragmas that reach beyond it.
LASTING = re.compile(r"[ \t]*#(?! ?pragma (unroll|nounroll|omp|GCC (unroll|ivdep)|clang loop))")
ESCAPES = {b"n": b"\n", b"t": b"\t"}
OPENING = {"(": ")", "[": "]", "{": "}"}


class Refusal(Exception):
    """Ends the run with this sentence, after what a compiler has said. It may have only one."""

    def __init__(self, sentence: str = "", place: str = "evgpu-compile", said: str = "") -> None:
        super().__init__(said + f"{place}: error: {sentence}" if sentence else said.rstrip("\n"))


@dataclass
class Token:
    text: str
    start: int
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_name(self) -> bool:
        return self.text.replace("$", "_").isidentifier()


def decode(data: bytes) -> str:
    """Keeps bytes that are not UTF-8, such as those of a comment in Latin-1."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def unescape(name: str) -> str:
    return decode(re.sub(rb"\\(?:([0-7]{1,3})|(.))",
                         lambda m: bytes([int(m[1], 8) % 256]) if m[1] else ESCAPES.get(m[2], m[2]),
                         encode(name)))


def pieces_of(text: str) -> Iterator[tuple[str, re.Match[str], int]]:
    """For each line marker: its file, itself, and where its text ends."""
    markers = list(MARKER.finditer(text))
    for marker, end in zip(markers, [each.start() for each in markers[1:]] + [len(text)]):
        yield unescape(marker[2]), marker, end


def without_files(text: str, is_unwanted: Callable[[str], bool]) -> str:
    return "".join(marker[0] + "\n" if is_unwanted(file) else text[marker.start():end]
                   for file, marker, end in pieces_of(text))


class Source:
    """`tokens` and `files` are the user's, and those of the system's headers that have CUDA in
    them. None is from a file whose name starts as one of `foreign`."""

    def __init__(self, text: str, foreign: tuple[str, ...]) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self._edits: dict[int, str] = {}  # by the token's index
        self._cuts: dict[int, tuple[int, str]] = {}

        pieces = list(pieces_of(text))
        # The system's macros get its flag in the user's file too, so the first mention decides.
        flags = {file: marker[3] for file, marker, _ in reversed(pieces)}
        wanted = {file for file, marker, end in pieces if not file.startswith(foreign) and
                  ("3" not in flags[file] or CUDA_WORD.search(text, marker.end(), end))}
        self.files = sorted(file for file in wanted if "1" in flags[file])
        for file, marker, end in pieces:
            if file in wanted:
                self._split(marker.end(), end, file, int(marker[1]) - 1)
        self.words = [token.text for token in self.tokens]
        self.partner = self._pair_brackets()

    def _split(self, start: int, end: int, file: str, line: int) -> None:
        for match in TOKEN.finditer(self.text, start, end):
            line += self.text.count("\n", start, match.start())
            start = match.start()
            if not match[0].lstrip().startswith("#"):
                self.tokens.append(Token(match[0], start, file, line))

    def _pair_brackets(self) -> list[int]:
        """For each bracket the index of the other one. Any other token is its own partner."""
        partner, opened = list(range(len(self.words))), []
        for at, word in enumerate(self.words):
            if word in OPENING:
                opened.append(at)
            elif word in (")", "]", "}"):
                if not opened or OPENING[self.words[opened[-1]]] != word:
                    raise Refusal(f"this '{word}' has no partner", self.tokens[at].place)
                partner[at] = opened.pop()
                partner[partner[at]] = at
        for at in opened[-1:]:
            raise Refusal(f"this '{self.words[at]}' is never closed", self.tokens[at].place)
        return partner

    def word(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def after(self, at: int) -> int:
        """The index after a token, or after the group that it opens."""
        return max(at, self.partner[at]) + 1

    def spelling(self, first: int, end: int) -> str:
        return "".join(word if self.tokens[at - 1].start + len(self.words[at - 1]) ==
                       self.tokens[at].start else " " + word
                       for at, word in enumerate(self.words[first:end], first)).strip()

    def replace(self, at: int, text: str = "") -> None:
        """Pads, so that the compiler's columns stay right where they can."""
        self._edits[at] = text.ljust(len(self.words[at]))

    def cut(self, first: int, last: int, text: str = "") -> None:
        """Whatever other edits lie between the two."""
        if self._cuts.get(first, (first, ""))[0] <= last:
            self._cuts[first] = (last, text)

    def edited(self, breaks: Collection[int] | None = None) -> str:
        """With `breaks`, it is for finding out where errors are: each line, and each token in
        `breaks`, starts a file "@N", where N is the index of its first token."""
        parts, done, at = [], 0, 0
        while at < len(self.tokens):
            token = self.tokens[at]
            parts.append(self.text[done:token.start])
            if breaks is not None and (at in breaks or "\n" in parts[-1]):
                column = token.start - self.text.rfind("\n", 0, token.start) - 1
                parts.append(f'\n# 1 "@{at}"\n' + " " * min(column, 500))
            last, text = self._cuts.get(at, (at, self._edits.get(at, token.text)))
            done = self.tokens[last].start + len(self.words[last])
            if at in self._cuts:
                lines = self.text[token.start:done].split("\n")
                lines = [line if LASTING.match(line) else "" for line in lines[:-1]] + [
                    " " * (len(lines[-1]) - len(text) * (len(lines) == 1))]
                text += "\n".join(lines)
            parts.append(text)
            at = last + 1
        text = "".join(parts) + self.text[done:]
        if breaks is None:
            return text
        # The made-up files do not nest, so the real ones must not claim to.
        return re.sub(r'(?m)^(# \d+ ".*") [12]\b', r"\1", text)

"""Splits the preprocessor's output into tokens that know the user's file and line, and edits it
without moving a line."""

from __future__ import annotations

import re
from dataclasses import dataclass

MARKER = re.compile(r'^# (\d+) "((?:[^"\\\n]|\\.)*)"([ \d]*)$', re.M)
TOKEN = re.compile(r"""
    ^[ \t]*\#.*
  | (?:u8|[uUL])?R"([^ ()\\\n]{0,16})\((?s:.*?)\)\1"
  | (?:u8|[uUL])?"(?:[^"\\\n]|\\.)*"
  | (?:u8|[uUL])?'(?:[^'\\\n]|\\.)*'
  | \.?\d(?:[eEpP][-+]|'\w|[\w.])*
  | [\w$]+ | <<< | :: | -> | \S
""", re.M | re.X)
CUDA_WORD = re.compile(r"__(device|global|shared|constant)__")
ESCAPES = {b"n": b"\n", b"t": b"\t"}
OPENING = {"(": ")", "[": "]", "{": "}"}


class Refusal(Exception):
    """Ends the run with this sentence. With none, a compiler has given its own."""

    def __init__(self, sentence: str = "", place: str = "evgpu-compile") -> None:
        super().__init__(f"{place}: error: {sentence}" if sentence else "")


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


class Source:
    """`tokens` and `files` are the user's, and those of the system's headers that have CUDA in
    them. None is from a file whose name starts as one of `foreign`."""

    def __init__(self, text: str, foreign: tuple[str, ...]) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self._edits: dict[int, tuple[int, str]] = {}

        markers = list(MARKER.finditer(text))
        pieces = [(unescape(marker[2]), marker, end) for marker, end in
                  zip(markers, [each.start() for each in markers[1:]] + [len(text)])]
        # The system's macros get its flag in the user's file too, so the first mention decides.
        flags = {file: marker[3] for file, marker, _ in reversed(pieces)}
        wanted = {file for file, marker, end in pieces if not file.startswith(foreign) and
                  ("3" not in flags[file] or CUDA_WORD.search(text, marker.end(), end))}
        self.files = sorted(file for file in wanted if "1" in flags[file])
        for file, marker, end in pieces:
            if file in wanted:
                self._split(marker.end(), end, file, int(marker[1]) - 1)

    def _split(self, start: int, end: int, file: str, line: int) -> None:
        for match in TOKEN.finditer(self.text, start, end):
            line += self.text.count("\n", start, match.start())
            start = match.start()
            if not match[0].lstrip().startswith("#"):
                self.tokens.append(Token(match[0], start, file, line))

    def replace(self, token: Token, text: str = "") -> None:
        """Pads, so that the compiler's columns stay right where they can."""
        self._edits[token.start] = (len(token.text),
                                    text.ljust(len(token.text)) + "\n" * token.text.count("\n"))

    def edited(self) -> str:
        parts, done = [], 0
        for start, (length, text) in sorted(self._edits.items()):
            parts += [self.text[done:start], text]
            done = start + length
        return "".join(parts) + self.text[done:]


def closing(tokens: list[Token], index: int) -> int:
    """The index of the bracket that closes the one at index, or of the last token. What is no
    bracket closes itself."""
    opening, depth = tokens[index].text, 0
    if opening not in OPENING:
        return index
    for at in range(index, len(tokens)):
        depth += (tokens[at].text == opening) - (tokens[at].text == OPENING[opening])
        if depth == 0:
            return at
    return len(tokens) - 1

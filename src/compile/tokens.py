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
    """`tokens` and `files` are the user's: not the system's, nor those under `foreign`."""

    def __init__(self, text: str, foreign: tuple[str, ...]) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.files: list[str] = []
        self._edits: dict[int, tuple[int, str]] = {}

        # The system's macros get its flag in the user's file too, so the first mention decides.
        is_users: dict[str, bool] = {}
        markers = list(MARKER.finditer(text))
        for marker, end in zip(markers, [each.start() for each in markers[1:]] + [len(text)]):
            file = unescape(marker[2])
            if file not in is_users:
                is_users[file] = "3" not in marker[3] and not file.startswith(foreign)
                if is_users[file] and "1" in marker[3] and not file.startswith("<"):
                    self.files.append(file)
            if is_users[file]:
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
    """The index of the bracket that closes the one at index, or of the last token."""
    opening, depth = tokens[index].text, 0
    for at in range(index, len(tokens)):
        depth += (tokens[at].text == opening) - (tokens[at].text == OPENING[opening])
        if depth == 0:
            return at
    return len(tokens) - 1

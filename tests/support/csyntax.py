"""Finds a function of the library by name, and its calls, conditions and stores by structure.
It reads tokens and brackets as they are written, so a macro's use is a call like any other."""

import functools
import os
import re
from pathlib import Path

TOKEN = re.compile(r"""/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|->|&&|\|\||"""
                   r"""\+\+|--|(?:<<|>>|[-+*/%&|^<>=!])=?|\S)""", re.S)
ASSIGNS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}
LOGICAL = {"&&", "||"}
BOUNDS = LOGICAL | ASSIGNS | {"?", ":", ";", ",", "{", "}", "return", "else"}
TESTS = {"if", "while", "LIKELY", "UNLIKELY"}


@functools.cache
def sources():
    """Those of libevgpu."""
    folder = Path(os.environ["top_srcdir"]) / "src"
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.[ch]")
            if path.parent != folder / "ucx"}


class Function:
    """A span is a range of indices into words."""

    def __init__(self, name, files=None):
        """name may start with a folder or file under src/, as in "exec/sync/run"."""
        place, _, bare = name.rpartition("/")
        # clang-format starts a definition, and its braces, in the first column.
        definition = re.compile(rf"^(?:\w[^\n;(]*)?\b{bare}\([^;{{]*\)\n{{\n.*?^}}$", re.M | re.S)
        found = [(file, match) for file, text in (files or sources()).items()
                 if file.startswith(place) and bare in text for match in definition.finditer(text)]
        if len(found) != 1:
            raise LookupError(f"src/ has {len(found)} definitions of {name}")
        self.file, match = found[0]
        self.text = match.string
        self.tokens = [token for token in TOKEN.finditer(self.text, *match.span()) if token[1]]
        self.words = [token[1] for token in self.tokens]
        self.partner, opened = {}, []
        for at, word in enumerate(self.words):
            if word in ("(", "[", "{"):
                opened.append(at)
            elif word in (")", "]", "}"):
                self.partner[at] = opened.pop()
                self.partner[self.partner[at]] = at
        self.body = range(self.partner[len(self.words) - 1], len(self.words))

    def source(self, span):
        return self.text[self.tokens[span[0]].start():self.tokens[span[-1]].end()]

    def replaced(self, span, text):
        """The whole file, with text in place of the span."""
        return (self.text[:self.tokens[span[0]].start()] + text +
                self.text[self.tokens[span[-1]].end():])

    def mentions(self, span, names):
        return set(names) <= set(self.words[span.start:span.stop])

    def places(self, name):
        return [at for at in self.body if self.words[at] == name]

    def operand(self, at, bounds=BOUNDS):
        """The longest span around a token that stays inside its brackets, and has no bound."""
        first, last = at, self.partner[at] if self.words[at] in ("(", "[") else at
        while self.words[first - 1] not in bounds | {"(", "["}:
            before = self.partner.get(first - 1, first - 1)
            if self.words[before - 1] in ("if", "while", "for") and self.words[before] == "(":
                break
            first = before
        while self.words[last + 1] not in bounds | {")", "]"}:
            last = self.partner.get(last + 1, last + 1)
        return range(first, last + 1)

    def calls(self, name):
        return [range(at, self.partner[at + 1] + 1) for at in self.places(name)
                if self.words[at + 1] == "("]

    def arguments(self, call):
        found, at = [], call.start + 2
        while at < call[-1]:
            found.append(self.operand(at, {","}))
            at = found[-1].stop + 1
        return found

    def is_condition(self, span):
        before, after = self.words[span.start - 1], self.words[span.stop]
        return (before in LOGICAL or after in LOGICAL or after == "?" or
                (before, after) == ("return", ";") or
                (before == after == ";" and self.words[self.enclosing(span) - 1] == "for") or
                (before == "(" and self.words[span.start - 2] in TESTS))

    def enclosing(self, span):
        """The index of the bracket that a span lies in."""
        at = span.start - 1
        while self.words[at] not in ("(", "[", "{"):
            at = self.partner.get(at, at) - 1
        return at

    def conditions(self, name):
        """The smallest operand of if, while, return, ?:, && or || around each use of a name."""
        found = []
        for span in map(self.operand, self.places(name)):
            while not self.is_condition(span) and self.words[self.enclosing(span)] != "{":
                span = self.operand(self.enclosing(span))
            if self.is_condition(span) and span not in found:
                found.append(span)
        return found

    def stores(self, name):
        """Each as its whole expression, and the value that it stores, or None for ++ and --."""
        found = []
        for at in self.places(name):
            target = self.operand(at)
            inner = self.words[target.start:target.stop]
            after = self.partner[at + 1] + 1 if self.words[at + 1] == "[" else at + 1
            if self.words[after] in ASSIGNS:
                value = self.operand(after + 1, {";", ",", "}", self.words[after]})
                found.append((range(target.start, value.stop), value))
            elif self.words[after] in ("++", "--") or (inner[0] in ("++", "--") and
                                                       at == target[-1]):
                found.append((target, None))
        for call in self.calls("atomic_store") + self.calls("atomic_store_explicit"):
            target, value, *_ = self.arguments(call)
            if self.words[target[-1]] == name:
                found.append((call, value))
        return found

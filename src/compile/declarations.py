"""Splits C++ into its declarations, down to the members of classes, and finds those that kernels
may need. It follows brackets and scopes, and leaves types to the compiler."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tokens import Source

# Words whose parentheses are not a parameter list.
ATTRIBUTES = {"__attribute__", "__launch_bounds__", "__cluster_dims__", "alignas", "decltype",
              "__attribute", "__typeof__", "typeof", "requires", "explicit"}
CLASS_KEYS = {"struct", "class", "union"}
NO_NAMES = {"void", "bool", "char", "short", "int", "long", "unsigned", "signed", "float", "double",
            "auto", "const", "volatile", "static_assert", "asm", "__asm__"}
ON_DEVICE = {"__device__", "__global__", "__constant__", "__managed__", "constexpr"}
# The language and its library call these without the source naming them.
CALLED_UNNAMED = {"begin", "end", "get", "swap"}


@dataclass
class Scope:
    path: str = ""  # such as "a::b::"
    opening: str = ""  # the text that opens it again, such as "namespace a { namespace {"
    is_c: bool = False


@dataclass(eq=False)
class Declaration:
    first: int
    scope: Scope
    last: int = 0
    start: int = 0  # after any "template <...>"
    words: set[str] = field(default_factory=set)  # outside brackets, and before any body
    # What has to be named for it to be needed. Empty if that is not known, as for an operator.
    names: set[str] = field(default_factory=set)
    name: int = -1  # a function's
    params: int = -1  # the parenthesis of a function, or of a variable's initial value
    body: int = -1  # where a function's starts: at the brace, or a constructor's colon
    members: list[Declaration] = field(default_factory=list)
    outer: Declaration | None = None  # a member's class
    is_qualified: bool = False  # a function that is named as in `A::f`
    is_specialization: bool = False
    is_instantiation: bool = False

    @property
    def is_template(self) -> bool:
        return self.start > self.first

    @property
    def is_for_device(self) -> bool:
        return bool(self.words & ON_DEVICE) or any(each.is_for_device for each in self.members)


def after_angles(source: Source, at: int, end: int) -> int:
    """The index after the template arguments that start at `at`, or 0 if they are none."""
    depth = 0
    while at < end and source.words[at] not in (";", ")", "]", "}"):
        word = source.words[at]
        # An operand that is no name cannot take arguments, so its "<" is a comparison.
        depth += (word == "<" and source.tokens[at - 1].is_name) - (word == ">")
        if depth <= 0:
            return at + 1 if word == ">" else 0
        if word == "{" and source.word(source.after(at)) not in (",", ">", "."):
            break
        at = source.after(at)
    return 0


def outermost(source: Source, at: int, end: int) -> Iterator[int]:
    """The tokens outside brackets, template arguments and attributes. An opening bracket stands
    for its whole group."""
    while at < end:
        word = source.words[at]
        if word in ATTRIBUTES and source.word(at + 1) == "(":
            at = source.after(at + 1)
        elif word == "[" and source.word(at + 1) == "[":
            at = source.after(at)
        elif word == "<" and source.word(at - 1) != "operator" and after_angles(source, at, end):
            at = after_angles(source, at, end)
        else:
            yield at
            at = source.after(at)


def declared_names(source: Source, first: int, end: int) -> list[int]:
    """The variables or typedefs that a declaration declares: none if it is a function's."""
    names, name, settled = [], -1, False
    for at in outermost(source, first, end):
        word = source.words[at]
        if word in (",", ";"):
            names += [name] * (name >= 0)
            name, settled = -1, False
        elif settled:
            continue
        elif word == "operator" or word == "(" and source.words[at + 1] not in ("*", "&"):
            return []
        elif word == "(":
            inside = [each for each in outermost(source, at + 1, source.partner[at])
                      if source.tokens[each].is_name]
            name, settled = inside[-1] if inside else -1, True
        elif word in ("[", "="):
            settled = True
        elif source.tokens[at].is_name:
            name = at
    return names


class Reader:
    def __init__(self, source: Source) -> None:
        self.source = source

    def scope(self, at: int, end: int, scope: Scope) -> Iterator[Declaration]:
        """The declarations of a namespace and those inside it, or of a class."""
        source = self.source
        while at < end:
            if source.words[at] in ("public", "private", "protected", ":", ";"):
                at += 1
                continue
            brace, inner = self.inner_scope(at, end, scope)
            if brace:
                yield from self.scope(brace + 1, source.partner[brace], inner)
                at = source.after(brace)
            else:
                declaration = self.declaration(at, end, scope)
                yield declaration
                at = declaration.last + 1

    def inner_scope(self, at: int, end: int, scope: Scope) -> tuple[int, Scope]:
        """The brace that opens a namespace or an extern "C" block, or 0."""
        source = self.source
        if source.words[at] == "extern" and at + 2 < end and source.words[at + 2] == "{" and \
                source.words[at + 1].startswith('"'):
            return at + 2, Scope(scope.path, scope.opening, source.words[at + 1] == '"C"')
        keyword = at + (source.words[at] == "inline")
        name = ""
        for each in outermost(source, keyword + 1, end * (source.word(keyword) == "namespace")):
            if source.words[each] == "{":
                opening = f"{scope.opening}{'inline ' * (keyword - at)}namespace {name} {{ "
                return each, Scope(scope.path + (name and name + "::"), opening, scope.is_c)
            if source.words[each] in ("=", ";"):
                break
            name += source.words[each]
        return 0, scope

    def declaration(self, first: int, end: int, scope: Scope) -> Declaration:
        source, found = self.source, Declaration(first, scope, last=end - 1, start=first)
        while source.word(found.start) == "template" and after_angles(source, found.start + 1, end):
            found.is_specialization = source.words[found.start + 2] == ">"
            found.start = after_angles(source, found.start + 1, end)
        found.is_instantiation = "template" in source.words[found.start:found.start + 2]
        has_value, before, tag = False, -1, -1
        for at in outermost(source, found.start, end):
            word = source.words[at]
            if word == ";":
                found.last = at
                break
            if has_value:
                continue
            found.words.add(word)
            in_operator = "operator" in found.words and found.params < 0
            if word == "=" and not in_operator:
                has_value = True
            elif word == "(" and found.params < 0 and source.words[before] != "operator" and \
                    (in_operator or source.words[at + 1] not in ("*", "&")):
                found.params, found.name = at, before
                found.is_qualified |= not in_operator and source.word(before - 1) == "::"
            elif word == ":" and found.params >= 0 and found.body < 0:
                found.body = at
            elif word == "{" and found.params >= 0:
                # In a constructor's list, a brace after a name is a member's value.
                if found.body < 0 or source.words[before] in ("(", "{", "."):
                    found.body = at if found.body < 0 else found.body
                    found.last = source.partner[at]
                    break
            elif word == "{" and found.words & CLASS_KEYS and "enum" not in found.words:
                found.members += self.scope(at + 1, source.partner[at], scope)
                for member in found.members:
                    member.outer = found
            elif word in ("operator", "~") and found.params < 0:
                found.is_qualified = source.word(at - 1) == "::"
            elif before >= 0 and tag < 0 and source.words[before] in CLASS_KEYS | {"enum"} and \
                    word not in CLASS_KEYS:
                tag = at
            before = at
        found.names = self.names_of(found, tag)
        return found

    def names_of(self, found: Declaration, tag: int) -> set[str]:
        source = self.source
        if "operator" in found.words:
            found.name = -1
            return set()
        if found.params >= 0:
            if source.word(source.after(found.params)) in ("(", "["):
                found.name = -1  # such as `T (max)(T a, T b)`
            places = [found.name] * (found.name > found.start)  # with no type, it may be no name
        elif source.word(found.start) in ("using", "namespace"):
            places = [found.start + 1] * ("=" in found.words)
        else:
            places = declared_names(source, found.start, found.last + 1) + [tag] * (tag >= 0)
            found.is_specialization |= tag >= 0 and source.word(tag + 1) == "<"
            if "enum" in found.words:
                places += [at for at in range(found.start, found.last)
                           if source.words[at - 1] in ("{", ",")]
        names = {source.words[at] for at in places if source.tokens[at].is_name}
        return set() if names & NO_NAMES or found.scope.path.startswith("std::") else names


def read_declarations(source: Source) -> list[Declaration]:
    return list(Reader(source).scope(0, len(source.words), Scope()))


def with_members(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    for each in declarations:
        yield each
        yield from with_members(each.members)


def needed(source: Source, declarations: list[Declaration], roots: set[str]) -> list[Declaration]:
    """Those that the roots name, directly or not. Going by names alone, it keeps too many."""
    named: dict[str, list[Declaration]] = {}
    for each in declarations:
        for name in each.names or {""}:
            named.setdefault(name, []).append(each)
    kept: set[Declaration] = set()
    waiting = ["", *roots, *CALLED_UNNAMED]
    while waiting:
        for each in named.pop(waiting.pop(), []):
            if each not in kept:
                kept.add(each)
                waiting += named.keys() & source.words[each.first:each.last + 1]
    return [each for each in declarations if each in kept]


def enumerators(source: Source, declarations: list[Declaration]) -> dict[str, str]:
    """From a value as a demangler writes it, such as "(Mode)1", to its name."""
    found: dict[str, str] = {}
    for each in declarations:
        if "enum" not in each.words:
            continue
        text = " ".join(source.words[each.first:each.last])
        match = re.fullmatch(r"(?:typedef )?enum (class |struct )?(\w*)[^{]*\{(.*)\} ?(\w*)", text)
        if not match:
            continue
        name, value = each.scope.path + (match[2] or match[4]), 0
        for item in match[3].split(","):
            simple = re.fullmatch(r"(\w+)(?:=(-?(?:0x[\da-fA-F]+|[1-9]\d*|0))[uU]?)?",
                                  item.replace(" ", ""))
            if not simple:
                break
            value = int(simple[2], 0) if simple[2] else value
            found.setdefault(f"({name}){value}",
                             (name + "::" if match[1] else each.scope.path) + simple[1])
            value += 1
    return found

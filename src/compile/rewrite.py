"""Finds the kernels and variables in preprocessed CUDA, and turns what is not C++ into C++.

It follows brackets and scopes, and leaves types to the compiler. What it cannot make sense of it
leaves as it is, so that the compiler reports the mistake in its own words."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from tokens import OPENING, Refusal, Source, Token, closing

REPLACED = {"__global__": "", "__device__": "", "__constant__": "", "__noinline__": "",
            "__assert_fail": "evgpu_emulator::assert_fail"}
# Words whose parentheses are not a parameter list.
ATTRIBUTES = {"__attribute__", "__launch_bounds__", "alignas", "decltype", "__typeof__", "typeof"}
NOT_HOST_FUNCTION = {"__device__", "constexpr", "operator", "typedef", "using", "static_assert",
                     "asm", "__asm__", "{"}
UNSUPPORTED = [
    (r"<<<", "a <<<>>> launch in code that a kernel may reach", "use evgpu_launch()"),
    (r"__managed__", "managed memory", "use __device__, or a buffer"),
    (r"__cluster_dims__", "a cluster of blocks", ""),
    (r"cuda(Texture|Surface)Object_t", "a texture or surface", "read from a buffer"),
]
UNSUPPORTED_WORD = re.compile("|".join(f"({pattern})" for pattern, _, _ in UNSUPPORTED))


@dataclass
class Kernel:
    name: str
    path: str  # with its namespaces
    place: Token


@dataclass
class Variable:
    name: str
    path: str
    constant: bool


@dataclass
class Module:
    kernels: dict[str, Kernel] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    left_out: list[Token] = field(default_factory=list)  # kernels that are not extern "C"
    assembly: Token | None = None  # the first asm statement


def outermost(tokens: list[Token]) -> Iterator[int]:
    """The indices of a declaration's tokens outside brackets, template arguments, attributes and
    initial values. An opening bracket stands for its whole group."""
    index, angles, in_value = 0, 0, False
    while index < len(tokens):
        text = tokens[index].text
        if text in ATTRIBUTES and index + 1 < len(tokens) and tokens[index + 1].text == "(":
            index = closing(tokens, index + 1) + 1
            continue
        if text in (",", ";") and not angles:
            in_value = False
        if not in_value:
            angles += 3 * (text == "<<<") + (text == "<")
            if not angles:
                yield index
            angles -= text == ">" and angles > 0
            in_value = text == "=" and not angles
        index = closing(tokens, index) + 1 if text in OPENING else index + 1


def declared_names(tokens: list[Token]) -> list[Token]:
    """The variables that a declaration declares: none if it is a function's."""
    names: list[Token] = []
    name: Token | None = None
    settled = False
    for index in outermost(tokens):
        token = tokens[index]
        if token.text in (",", ";"):
            if name:
                names.append(name)
            name, settled = None, False
        elif settled or token.text == "[" and not name:
            continue
        elif token.text == "operator":
            return []
        elif token.text == "(":
            inside = tokens[index + 1:closing(tokens, index)]
            if not inside or inside[0].text not in ("*", "&"):
                return []
            name, settled = next((each for each in reversed(inside) if each.is_name), None), True
        elif token.text in ("[", "="):
            settled = True
        elif token.is_name:
            name = token
    return names


def function_name(head: list[Token]) -> Token | None:
    """Of a declaration such as `int name(...)`, and not of a class's member."""
    at = next((index for index in outermost(head) if head[index].text in ("(", "=")), 0)
    if at < 2 or at + 1 == len(head) or head[at].text == "=" or head[at + 1].text in ("*", "&"):
        return None
    return head[at - 1] if head[at - 1].is_name and head[at - 2].text not in ("::", "~") else None


def lockstep_reduction(tokens: list[Token]) -> Token | None:
    """The end of a well-known reduction from before Volta, `v[i] += v[i + 2]; v[i] += v[i + 1];`
    on volatile memory with no barrier between, which would go wrong here without a word."""
    words = [token.text for token in tokens]
    for at in range(len(words)):
        if words[at:at + 3] == ["+", "2", "]"] and "volatile" in words[max(0, at - 400):at]:
            before, after = "".join(words[max(0, at - 32):at]), "".join(words[at:at + 32])
            if re.search(r"\+4\]\)?;", before) and re.search(r";(?!.*Site).*=.*\+1\]", after):
                return tokens[at]
    return None


class Rewriter:
    def __init__(self, source: Source, replaced: Collection[str]) -> None:
        self.source = source
        self.tokens = source.tokens
        self.replaced = replaced
        self.module = Module()
        self.c_names: set[str] = set()
        self.bounds: set[str] = set()
        self.dropped: set[int] = set()
        self.outer_shared: set[str] = set()
        self.host_functions: dict[str, list[Token]] = {}

    def run(self) -> Module:
        self.read_scope(0, len(self.tokens), "", False)
        self.drop_host_functions()
        for index, token in enumerate(self.tokens):
            if token.start not in self.dropped:
                self.rewrite_word(index, token)
        return self.module

    def drop(self, tokens: list[Token]) -> None:
        for token in tokens:
            self.source.replace(token)
            self.dropped.add(token.start)

    def drop_host_functions(self) -> None:
        """Such as main() and those that launch kernels, which need the CUDA runtime. One that the
        rest names stays: it may be the CPU's side of an #ifdef __CUDA_ARCH__."""
        theirs = {token.start for tokens in self.host_functions.values() for token in tokens}
        kept = [token for token in self.tokens
                if token.start not in theirs and token.start not in self.dropped]
        for token in kept:
            kept += self.host_functions.pop(token.text, [])
        for tokens in self.host_functions.values():
            self.drop(tokens)

    def rewrite_word(self, index: int, token: Token) -> None:
        unsupported = UNSUPPORTED_WORD.fullmatch(token.text)
        if unsupported and self.tokens[index - 1].text != "operator":
            what, advice = next(row[1:] for row in UNSUPPORTED if re.fullmatch(row[0], token.text))
            raise Refusal(f"{what} is not supported on the CPU" + (advice and f"; {advice}"),
                          token.place)
        if token.text in REPLACED:
            self.source.replace(token, REPLACED[token.text])
        elif token.text == "__launch_bounds__" and index + 1 < len(self.tokens):
            if self.tokens[index + 1].text == "(":
                self.drop(self.tokens[index:closing(self.tokens, index + 1) + 1])
        elif token.text == "__shared__":
            self.rewrite_shared(index)
        elif token.text in ("asm", "__asm", "__asm__"):
            self.module.assembly = self.module.assembly or token

    def read_scope(self, index: int, end: int, path: str, is_c: bool) -> None:
        """Goes through the declarations of a namespace, or of an extern "C" block."""
        while index < end:
            last, body = self.end_of_declaration(index, end)
            head = self.tokens[index:body if body else last + 1]
            words = [head[at].text for at in outermost(head)]
            if body and "namespace" in words[:2]:
                name = "".join(words[words.index("namespace") + 1:])
                self.read_scope(body + 1, last, path + (name and name + "::"), is_c)
            elif body and len(words) == 2 and words[0] == "extern":
                self.read_scope(body + 1, last, path, words[1] == '"C"')
            elif "__global__" in words:
                self.read_kernel(head, self.tokens[body:last + 1] if body else [], path,
                                 '"C"' in words or is_c and '"C++"' not in words)
            elif not body and "__shared__" in words:
                self.read_outer_shared(head, path)
            elif not body and {"__device__", "__constant__"} & set(words):
                self.read_variables(head, path)
            elif not NOT_HOST_FUNCTION & set(words):
                name_token = function_name(head)
                if name_token:
                    self.host_functions.setdefault(name_token.text, []).extend(
                        self.tokens[index:last + 1])
            index = last + 1

    def end_of_declaration(self, index: int, end: int) -> tuple[int, int]:
        """The index of its last token, and of the brace that opens its body, or 0."""
        has_body = has_value = False
        first = index
        while index < end and self.tokens[index].text != ";":
            text, before = self.tokens[index].text, self.tokens[index - 1].text
            if text == "{" and has_body:
                return closing(self.tokens, index), index
            if text == "=" and self.tokens[first].text != "template" and not has_body:
                has_value = True
            if text == "(" and before not in ATTRIBUTES and not has_value:
                has_body = index + 1 < end and self.tokens[index + 1].text != "*"
            elif text in ("namespace", "operator"):
                has_body = True
            elif text in ('"C"', '"C++"'):
                has_body = index + 1 < end and self.tokens[index + 1].text == "{"
            index = closing(self.tokens, index) + 1 if text in OPENING else index + 1
        return min(index, end - 1), 0

    def read_kernel(self, head: list[Token], body: list[Token], path: str, is_c: bool) -> None:
        words = [token.text for token in head]
        name = function_name(head)
        if "template" in words or not name:
            return
        if is_c and "static" not in words:
            self.c_names.add(name.text)
        if name.text not in self.c_names:
            self.module.left_out += [name] if body else []
            return
        # The bound is worked out where it stands, since it may use the namespace's constants.
        bound = ""
        if "__launch_bounds__" in words[:-1]:
            opening = words.index("__launch_bounds__") + 1
            bound = " ".join(words[opening:closing(head, opening) + 1])
        last = (body or head)[-1]
        added = ""
        if name.text not in self.bounds and (bound or body):
            self.bounds.add(name.text)
            added = (f" constexpr uint32_t evgpu_bound_{name.text} ="
                     f" evgpu_emulator::max_threads{bound or '()'};")
        if body:
            self.module.kernels[name.text] = Kernel(name.text, path, name)
            if name.text in self.replaced:
                self.drop(body[1:-1])
        self.source.replace(last, last.text + added)

    def read_variables(self, tokens: list[Token], path: str) -> None:
        words = {tokens[index].text for index in outermost(tokens)}
        if words & {"template", "typedef", "using"} or "extern" in words and "=" not in words:
            return
        for name in declared_names(tokens):
            self.module.variables[path + name.text] = Variable(name.text, path,
                                                               "__constant__" in words)

    def read_outer_shared(self, tokens: list[Token], path: str) -> None:
        """An extern declaration may be repeated; the reference that it becomes may not."""
        names = {path + name.text for name in declared_names(tokens)}
        if names and names <= self.outer_shared:
            self.drop(tokens)
        self.outer_shared |= names

    def rewrite_shared(self, index: int) -> None:
        """`__shared__ T x[N];` becomes `typedef T X[N]; static thread_local X &x = ...;`"""
        first = index
        while first and self.tokens[first - 1].text not in (";", "{", "}", ":"):
            first -= 1
        last = index
        while last < len(self.tokens) - 1 and self.tokens[last].text != ";":
            opens = self.tokens[last].text in OPENING
            last = min(closing(self.tokens, last) + 1 if opens else last + 1, len(self.tokens) - 1)
        tokens = self.tokens[first:last + 1]
        outer = [tokens[at] for at in outermost(tokens)]
        names = declared_names(tokens)
        if any(token.text == "=" for token in outer):
            raise Refusal("a __shared__ variable cannot have an initial value, or a ';' is missing",
                          self.tokens[index].place)
        if not names or names[0].text in ("union", "struct"):
            raise Refusal("cannot find the name of this __shared__ variable",
                          self.tokens[index].place)

        is_dynamic = any(token.text == "extern" for token in outer)
        self.drop([token for token in outer if token.text in ("extern", "static")])
        # A typedef cannot take every alignment, and the memory has more than any that is asked for.
        depth = 0
        for at, token in enumerate(tokens[:-1]):
            depth += (token.text == "{") - (token.text == "}")
            if token.text in ("alignas", "__attribute__") and not depth:
                self.drop(tokens[at:closing(tokens, at + 1) + 1])
        self.source.replace(self.tokens[index], "typedef")
        references = ""
        for name in names:
            alias = f"evgpu_shared_{name.text}"
            memory = "dynamic_shared()" if is_dynamic else f"static_shared(sizeof({alias}))"
            self.source.replace(name, alias)
            references += (f" static thread_local {alias} &{name.text} ="
                           f" *({alias} *)evgpu_emulator::{memory};")
        self.source.replace(tokens[-1], tokens[-1].text + references)

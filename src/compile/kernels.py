"""A module's kernels: what each is called, and how C++ names its function."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from declarations import Declaration, Scope, after_angles, outermost
from image import Entry
from lacks import Lack
from tokens import Source

ANONYMOUS = "(anonymous namespace)::"


@dataclass
class Kernel:
    path: str  # with its namespaces and template arguments
    params: str | None = None  # their types; None for extern "C"
    symbol: str = ""
    entry: Entry | None = None  # None without an image
    declaration: Declaration | None = None
    place: str = "evgpu-compile"
    scope: Scope = field(default_factory=Scope)  # in which the next two mean what they should
    addresses: list[str] = field(default_factory=list)  # ways to write it, to try in turn
    bound: str = "()"  # the arguments of __launch_bounds__, where there is no entry
    is_guess: bool = False  # it is dropped if it does not compile
    name: str = ""
    # What compiling it has shown:
    number: int = 0  # in the symbols of its form and its parameters
    param_count: int | None = None  # None: it has no signature
    max_threads: int = 0
    lack: Lack | None = None  # why it has no form

    @property
    def stem(self) -> str:
        return self.path.partition("<")[0]


def last_group(text: str) -> int:
    """Where the parentheses at the end of the text open."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return at
    return 0


def split_function(demangled: str) -> tuple[str, str | None]:
    """`void a::f<int>(int*) const` gives `a::f<int>` and `int*`."""
    text = re.sub(r"\[abi:\w+\]|( const| volatile| &+)+$", "", demangled.replace(ANONYMOUS, ""))
    if not text.endswith(")"):
        return text, None
    head, depth, start = text[:last_group(text)], 0, 0
    # A comparison is in parentheses, where its "<" does not count.
    flat = head
    while re.search(r"\([^()]*\)", flat):
        flat = re.sub(r"\([^()]*\)", lambda match: "_" * len(match[0]), flat)
    for at, letter in enumerate(flat.partition("operator ")[0]):
        depth += (letter == "<") - (letter == ">")
        start = at + 1 if letter == " " and not depth else start
    return head[start:], text[len(head) + 1:-1]


def plain_function_arguments(path: str) -> str:
    """`f<&(g(float))>` gives `f<&g>`."""
    while "&(" in path:
        start, depth = path.index("&(") + 1, 0
        for end in range(start, len(path)):
            depth += (path[end] == "(") - (path[end] == ")")
            if not depth:
                break
        path = path[:start] + split_function(path[start + 1:end])[0] + path[end + 1:]
    return path


def of_symbol(symbol: str, demangled: str) -> Kernel:
    path, params = split_function(demangled)
    params = params and params.replace(" restrict", "")
    return Kernel(plain_function_arguments(path), params, symbol)


def addresses(path: str, params: str | None) -> list[str]:
    return [f"static_cast<void (*)({params})>(&{path})"] * (params is not None) + [f"&{path}"]


def kernel_declarations(declarations: list[Declaration]) -> list[Declaration]:
    return [each for each in declarations if "__global__" in each.words and each.name >= 0]


def locate(kernels: list[Kernel], source: Source, declarations: list[Declaration]) -> None:
    """Finds the image's kernels in the source."""
    defined = [each for each in kernel_declarations(declarations) if each.body >= 0]
    for kernel in kernels:
        name = kernel.stem.rpartition("::")[2]
        alike = [each for each in defined if source.words[each.name] == name]
        alike.sort(key=lambda each: (each.scope.path + name != kernel.stem,
                                     each.is_template != ("<" in kernel.path)))
        kernel.declaration = alike[0] if alike else None
        if alike:
            kernel.place = source.tokens[alike[0].name].place
        if alike and "{" not in kernel.path:  # a lambda's type has no name
            scope = alike[0].scope.path if kernel.params is None else ""
            kernel.addresses = addresses(f"::{scope}{kernel.path}", kernel.params)


def param_types(source: Source, declaration: Declaration) -> str:
    """Without their default values."""
    parts, start, end = [], declaration.params + 1, source.partner[declaration.params]
    for at in outermost(source, start, end):
        if source.words[at] == "=" and start:
            parts.append(source.spelling(start, at))
            start = 0
        elif source.words[at] == "," and not start:
            start = at
    return "".join(parts) + (source.spelling(start, end) if start else "")


def bound_of(source: Source, alike: list[Declaration]) -> str:
    """Not one that depends on a template's parameters."""
    for each in alike:
        for at in range(each.start, each.params):
            if source.words[at] == "__launch_bounds__" and not set(filter(
                    str.isidentifier, source.words[at + 1:source.after(at + 1)])) & set(
                        source.words[each.first:each.start]):
                return source.spelling(at + 1, source.after(at + 1))
    return "()"


def in_source(source: Source, declarations: list[Declaration]) -> Iterator[Kernel]:
    """With no image to go by: the plain kernels, and the instances that are written out."""
    declared = kernel_declarations(declarations)
    named: dict[tuple[str, str], list[Declaration]] = {}
    for each in declared:
        named.setdefault((each.scope.path, source.words[each.name]), []).append(each)

    def kernel(each: Declaration, name: str, params: str | None) -> Kernel:
        alike = named[each.scope.path, source.words[each.name]]
        overloads = [other for other in alike if other.body >= 0 and not other.is_specialization]
        return Kernel(each.scope.path + name, declaration=each, scope=each.scope,
                      place=source.tokens[each.name].place, addresses=addresses(name, params),
                      bound=bound_of(source, [each] + alike * (len(overloads) == 1)))

    templates = {}
    for each in declared:
        first = each.name
        while source.word(first - 1) == "::":
            first -= 2
        if each.is_template and not each.is_specialization:
            templates[source.words[each.name]] = each
        elif each.body >= 0 or each.is_instantiation and "extern" not in each.words:
            yield kernel(each, source.spelling(first, each.params), param_types(source, each))
    for at, word in enumerate(source.words):
        if word in templates:
            end = after_angles(source, at + 1, len(source.words))
            if end and source.word(end) == "<<<":
                guess = kernel(templates[word], source.spelling(at, end), None)
                guess.is_guess = True
                yield guess


def give_names(kernels: list[Kernel], enumerators: dict[str, str]) -> None:
    """As the source would write them. Only overloads need their parameters."""
    def short(kernel: Kernel) -> str:
        name = re.sub(r"(?<![\w$])(\d+)(?:u|u?ll?)\b", r"\1", kernel.path).replace("<&", "<")
        name = re.sub(r"\((?:(?:un)?signed )?(?:char|short)\)(?=[-\d])|(?<=, )&|(?<=>) (?=>)", "",
                      name)
        return re.sub(r"\([\w:]+\)-?\d+", lambda match: enumerators.get(match[0], match[0]), name)

    for kernel in kernels:
        kernel.name = short(kernel)
    for with_params in (True, False):
        counts = Counter(kernel.name for kernel in kernels)
        for kernel in kernels:
            if counts[kernel.name] > 1 and kernel.params is not None:
                kernel.name = f"{kernel.name}({kernel.params})" if with_params else kernel.symbol


def put_in_order(kernels: list[Kernel]) -> None:
    """The source's order, with extern "C" first."""
    kernels.sort(key=lambda each: (each.params is not None, not each.declaration,
                                   each.declaration.first if each.declaration else 0, each.path))

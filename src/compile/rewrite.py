"""Turns CUDA's keywords into C++, without moving a line."""

from __future__ import annotations

from declarations import Declaration, declared_names, outermost
from tokens import Source

REPLACED = {"__global__": "", "__device__": "", "__constant__": "", "__managed__": "",
            "__noinline__": "", "__assert_fail": "evgpu_emulator::assert_fail"}
KERNEL_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__"}


def rewrite(source: Source, declarations: list[Declaration]) -> None:
    """What it cannot make sense of it leaves as it is, for the compiler to report."""
    outer_shared: set[str] = set()
    for each in declarations:
        if "__shared__" in each.words:
            # An extern declaration may be repeated; the reference that it becomes may not.
            names = {each.scope.path + name for name in each.names}
            if names and names <= outer_shared:
                source.cut(each.first, each.last)
            outer_shared |= names
        for at in range(each.first, each.last + 1):
            word = source.words[at]
            if word in REPLACED:
                source.replace(at, REPLACED[word])
            elif word in KERNEL_ATTRIBUTES and source.word(at + 1) == "(":
                source.cut(at, source.partner[at + 1])
            elif word == "__shared__":
                rewrite_shared(source, at)


def rewrite_shared(source: Source, keyword: int) -> None:
    """`__shared__ T x[N];` becomes `typedef T X[N]; static thread_local X &x = ...;`"""
    first = last = keyword
    while first and source.words[first - 1] not in (";", "{", "}", ":"):
        first -= 1
    while source.word(last) not in (";", "}", ")", "]", ""):
        last = source.after(last)
    if source.word(last) != ";":
        return
    outer = {at: source.words[at] for at in outermost(source, first, last)}
    names = declared_names(source, first, last + 1)
    if "=" in outer.values() or not names or source.words[names[0]] in ("union", "struct"):
        return

    for at, word in outer.items():
        if word in ("extern", "static"):
            source.replace(at)
    # A typedef cannot take every alignment, and the memory has more than any that is asked for.
    at = first
    while at < last:
        if source.words[at] in ("alignas", "__attribute__"):
            source.cut(at, source.after(at + 1) - 1)
        at = source.after(at)
    source.replace(keyword, "typedef")
    references = ""
    for at in names:
        name = source.words[at]
        alias = f"evgpu_shared_{name}"
        memory = ("dynamic_shared()" if "extern" in outer.values() else
                  f"static_shared(sizeof({alias}))")
        source.replace(at, alias)
        references += (f" static thread_local {alias} &{name} ="
                       f" *({alias} *)evgpu_emulator::{memory};")
    source.replace(last, ";" + references)

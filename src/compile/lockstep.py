"""Finds code that counts on a warp's lanes moving in step: it passes values between lanes through
memory, with no barrier between. On the CPU each lane would run through it alone.

It knows the two ways in which that is written: volatile memory, and a tree over an array."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from declarations import Declaration, declared_names
from tokens import Source

# "Site" is in each of the emulator's barriers and warp functions. With a fence for the whole
# device, volatile memory is for other blocks.
BARRIERS = {"Site", "sync", "shfl", "shfl_up", "shfl_down", "shfl_xor", "ballot", "reduce",
            "__threadfence", "__threadfence_system"}
STORES = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}
MAX_NESTING = 6  # of loops whose second turn is looked at


@dataclass
class Access:
    at: int
    name: str  # "": a barrier
    index: str = ""
    is_store: bool = False
    alone_until: int = 0  # the end of an `if` that lets only one lane store


def volatile_names(source: Source, first: int, end: int, types: set[str]) -> set[str]:
    """What is declared as, or cast to, volatile memory that other threads can see."""
    names = set()
    for at in range(first, end):
        if source.words[at] not in types or source.word(at - 1) in ("asm", "__asm__"):
            continue
        start = last = at
        while source.word(start - 1) not in (";", "{", "}", "(", ",", "<", ""):
            start -= 1
        while last < end and source.words[last] not in (";", ")", "=", "{", "(", "["):
            last += 1
        # In a parameter list, the next one has a type of its own.
        if source.word(start - 1) in ("(", ",") and "," in source.words[at:last]:
            last = source.words.index(",", at)
        words = source.words[start:last]
        if words[-1] in ("*", ">"):
            names.update([each.text for each in source.tokens[last:last + 4] if each.is_name][:1])
            names.update(source.words[each - 1] for each in (start - 2, start - 3)
                         if source.word(each) == "=")
        elif {"*", "&", "__shared__", "__device__"} & set(words) or words[0] != "volatile" or \
                source.word(start - 1) in ("(", ","):
            names.add(words[-1])
            if source.word(start - 1) not in ("(", ",") and ";" in source.words[last:end]:
                names.update(source.words[each] for each in
                             declared_names(source, start, source.words.index(";", last) + 1))
    return names


class Function:
    def __init__(self, source: Source, declaration: Declaration, barriers: set[str],
                 volatile: set[str]) -> None:
        self.source, self.declaration = source, declaration
        self.barriers, self.volatile = barriers, volatile
        self.text = " ".join(source.words[declaration.body:declaration.last])

    def statement_end(self, at: int) -> int:
        source = self.source
        while source.word(at) in ("for", "while", "if", "constexpr", "(", "else"):
            at = source.after(at)
        if source.word(at) == "{":
            return source.after(at)
        while source.word(at) not in (";", "}", ")", "]", ""):
            at = source.after(at)
        return at + 1

    def access(self, at: int, alone: tuple[int, list[str]]) -> Access:
        source, after = self.source, at + 1
        while source.word(after) == ")" and "volatile" in source.words[source.partner[after]:after]:
            after += 1
        after += source.word(after) == ")" and source.word(after + 1) == "["
        first = after
        while source.word(after) == "[":
            after = source.after(after)
        index = source.words[first + 1:after - 1]
        if not index and source.word(at - 1) != "*" and re.search(
                rf"(\*|__restrict__) {re.escape(source.words[at])} [,)=;]|"
                rf"\b{re.escape(source.words[at])} \[",
                " ".join(source.words[self.declaration.params:self.declaration.last])):
            return Access(at, "a pointer")
        if not index and source.tokens[at - 2].is_name and source.word(at - 1) == "*" and \
                source.word(at - 2) not in ("return", "else") and source.word(after) == "=":
            return Access(at, "a declaration")
        while source.word(after) == ".":
            after += 2
        is_own = any(word.isidentifier() and word in alone[1] for word in index)
        return Access(at, source.words[at], " ".join(index), source.word(after) in STORES,
                      0 if is_own else alone[0])

    def accesses(self, at: int, end: int, alone: tuple[int, list[str]],
                 depth: int) -> Iterator[Access]:
        """In the order in which they happen, with two turns of each loop."""
        source = self.source
        stores: list[Access] = []
        while at < end:
            word = source.words[at]
            if word in ("for", "while", "do", "if") and depth < 50:
                last = min(end, self.statement_end(at + 1))
                condition = source.words[at + 1:source.after(at + 1)]
                for_one = word == "if" and ("==" in condition or condition[1:2] == ["!"])
                turns = 1 + (word != "if" and depth < MAX_NESTING)
                yield from turns * list(self.accesses(
                    at + 1, last, (last, condition) if for_one else alone, depth + turns - 1))
                at = last
                continue
            if word in self.barriers:
                yield Access(at, "")
            elif word in self.volatile or source.word(at + 1) == "[" and word.isidentifier():
                access = self.access(at, alone)
                if access.is_store:
                    stores.append(access)
                else:
                    yield access
            elif word == ";":
                yield from stores
                stores = []
            at += 1
        yield from stores

    def is_a_thread_s(self, index: str) -> bool:
        """Whether it comes from the thread's number, or from a parameter, which may."""
        source, params = self.source, self.declaration.params
        own = {"threadIdx", "thread_rank"}
        if "__global__" not in self.declaration.words:
            own.update(filter(str.isidentifier, source.words[params:source.partner[params]]))
        for name, value in re.findall(r"(\w+) = ([^;,]*)", self.text):
            if own & set(value.split()):
                own.add(name)
        return bool(own & set(index.split()))

    def is_tree_step(self, store: Access, load: Access, loads: list[Access]) -> bool:
        """`a[i] += a[i + gap]`, after the same with a gap of twice or half the size."""
        def gap_of(access: Access) -> str:
            match = re.fullmatch(re.escape(store.index) + r" [-+^] (\w+)", access.index)
            return match[1] if match and access.name == store.name else ""

        gap = gap_of(load)
        if not gap or not self.is_a_thread_s(store.index):
            return False
        if gap.isdecimal():
            return bool({str(int(gap) * 2), str(int(gap) // 2)} & set(map(gap_of, loads)))
        return bool(re.search(rf"\b{gap} (>>=|<<=|/=|\*=|= {gap} (> >|<<|/|\*)) ", self.text))

    def needs_lockstep(self) -> int:
        """The index of a load that does, or 0."""
        declaration = self.declaration
        events = list(self.accesses(declaration.body, declaration.last, (0, []), 0))
        if "__global__" not in declaration.words and all(each.name for each in events):
            events *= 2  # it may be one step, which its caller repeats
        stores: list[Access] = []
        loads: list[Access] = []
        for event in events:
            if not event.name:
                stores, loads = [], []
            elif event.is_store:
                # A step of a scan: here the lower lane would have stored already.
                for load in loads if event.name in self.volatile and event.index else []:
                    if load.name == event.name and re.match(re.escape(event.index) + " [-^] ",
                                                            load.index):
                        return load.at
                stores = [each for each in stores if each.at != event.at] + [event]
            else:
                for store in (each for each in stores if each.name == event.name):
                    if event.name not in self.volatile:
                        if self.is_tree_step(store, event, loads):
                            return event.at
                    elif store.index != event.index or 0 < store.alone_until <= event.at:
                        return event.at
                loads = loads[-64:] + [event]
        return 0


def lockstep_loads(source: Source,
                   declarations: list[Declaration]) -> Iterator[tuple[Declaration, int]]:
    """One for each function that has any. The declarations include members."""
    functions = [each for each in declarations if each.body >= 0 and each.is_for_device]
    words = {each: set(source.words[each.body:each.last]) for each in functions}
    barriers, known = set(BARRIERS), 0
    while known < len(barriers):
        known = len(barriers)
        barriers.update(*(each.names for each in functions if words[each] & barriers))

    types = {"volatile"}
    everywhere: set[str] = set()
    for each in declarations:
        if each.params < 0 and each.words & types:
            (types if each.words & {"typedef", "using"} else everywhere).update(each.names)
        elif "using" in each.words and "volatile" in source.words[each.first:each.last]:
            types |= each.names
    for each in functions:
        volatile = everywhere | volatile_names(source, each.params, each.last, types)
        at = Function(source, each, barriers, volatile).needs_lockstep()
        if at:
            yield each, at

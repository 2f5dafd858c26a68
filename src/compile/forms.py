"""Compiles the CPU forms, leaving out what cannot be compiled and the kernels that need it.

A function that fails loses its body and keeps its declaration, so that no call can fall to another
overload. The object then shows which kernels reach an undefined function."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

import machine
from declarations import (Declaration, declared_names, enumerators, needed, read_declarations,
                          with_members)
from describe import forms_text
from kernels import Kernel, in_source, kernel_declarations, locate, of_symbol, split_function
from lacks import Error, Lack, left_out, read_errors
from lockstep import lockstep_loads
from objects import ObjectFile
from programs import Programs
from rewrite import rewrite
from tokens import Refusal, Source, encode

MAX_FRAME = 128 << 10  # half of STACK_BYTES in emulator/fibers.hpp
CXX_RUNTIME = re.compile(r"_Z|__cxa_(?!atexit)|__gxx")
IN_LOCKSTEP = "it counts on a warp's lanes moving in step; put __syncwarp() between its steps"


class Forms:
    """`kernels` are those of the image, or None to take those that the source shows."""

    def __init__(self, programs: Programs, flags: list[str], source: Source,
                 kernels: list[Kernel] | None, path: Path) -> None:
        self.programs, self.source, self.path = programs, source, path
        # -w would silence the error of a frame that is too large.
        self.flags = [*(each for each in flags if each != "-w"), "-ffunction-sections",
                      "-fdata-sections", "-fdiagnostics-color=never",
                      f"-Wframe-larger-than={MAX_FRAME}"]
        if '\n# 1 "<built-in>" 1' in source.text[:4096]:  # clang
            self.flags += ["-Werror=frame-larger-than", "-Wno-parentheses-equality",
                           "-Wno-pass-failed", "-Wno-unused-command-line-argument",
                           "-fno-sanitize=function", "-ferror-limit=0"]
        else:  # it would turn a division that it knows to be by 0 into a trap
            self.flags += [f"-Werror=frame-larger-than={MAX_FRAME}", "-fno-gnu-unique",
                           "-Wno-psabi", "-fno-isolate-erroneous-paths-dereference"]
        everything = read_declarations(source)
        self.enumerators = enumerators(source, everything)
        self.templates = [each for each in kernel_declarations(everything)
                          if each.is_template and each.body >= 0]
        if kernels is None:
            self.kernels = list(in_source(source, everything))
        else:
            self.kernels = [replace(each) for each in kernels]
            locate(self.kernels, source, everything)
        for number, kernel in enumerate(self.kernels):
            kernel.number = number
        self.variables: dict[str, bool] = {}  # by path: whether it is __constant__
        self.declarations = self.keep_needed(everything)
        self.starts = [each.first for each in self.declarations]
        self.lacks: dict[Declaration, Lack] = {}
        self.lacking_names: dict[str, Lack] = {}
        self.gone: set[Declaration] = set()
        self.undefined: list[str] = []  # in the object, and not to be had from the C library
        self.warnings = ""

    def keep_needed(self, everything: list[Declaration]) -> list[Declaration]:
        """The rest is cut: it is host code, or no kernel uses it. Returns members too."""
        source = self.source
        variables = [each for each in everything if each.params < 0 and not each.is_template and
                     each.words & {"__device__", "__constant__", "__managed__"} and
                     not each.words & {"typedef", "using", "__shared__"} and
                     ("extern" not in each.words or "=" in each.words)]
        roots = {word for kernel in self.kernels for address in kernel.addresses
                 for word in re.findall(r"[\w$]+", address + kernel.bound)}
        kept = needed(source, [each for each in everything if not each.is_instantiation],
                      roots.union(*(each.names for each in variables)))
        for each in set(everything) - set(kept):
            source.cut(each.first, each.last)
        for each in variables:
            for at in declared_names(source, each.first, each.last + 1):
                self.variables[each.scope.path + source.words[at]] = "__constant__" in each.words
        rewrite(source, kept)
        return list(with_members(kept))

    def holder(self, at: int) -> Declaration | None:
        """The innermost declaration that has this token."""
        before = self.declarations[:bisect_right(self.starts, at)]
        return next((each for each in reversed(before) if each.last >= at), None)

    def in_body(self, at: int) -> bool:
        holder = self.holder(at)
        return bool(holder and 0 <= holder.body <= at and holder not in self.lacks)

    def note_lack(self, declaration: Declaration, lack: Lack) -> Lack:
        lack = self.lacks.setdefault(declaration, lack)
        for name in declaration.names or {"operator"}:
            # A host function of the same name is not the one that a kernel misses.
            if declaration.is_for_device or name not in self.lacking_names:
                self.lacking_names[name] = lack
        return lack

    def strip(self, function: Declaration, lack: Lack) -> None:
        """One that is defined outside its class or namespace has been declared there."""
        self.note_lack(function, lack)
        if function.is_qualified:
            self.source.cut(function.first, function.last)
        else:
            self.source.cut(function.body, function.last, ";")

    def drop(self, declaration: Declaration, lack: Lack) -> None:
        source, lack = self.source, self.note_lack(declaration, lack)
        self.gone.add(declaration)
        source.cut(declaration.first, declaration.last)
        is_data = declaration.params < 0 and not declaration.is_template and \
            not declaration.words & {"typedef", "using", "static", "friend"}
        if declaration.outer and (is_data or "virtual" in declaration.words):
            self.drop(declaration.outer, lack)  # or its layout would change
        elif declaration.is_specialization or declaration.params >= 0 and declaration.is_for_device:
            # Another overload, or the general template, would silently take its place.
            in_constants = declaration.params < 0 or "constexpr" in declaration.words
            for each in self.declarations:
                if in_constants and each.names & declaration.names and each not in self.gone:
                    self.drop(each, lack)
                elif each.body >= 0 and declaration.names & set(source.words[each.body:each.last]):
                    self.strip(each, lack)

    def strip_the_known(self) -> None:
        """What the compiler would not refuse, or not in clear words."""
        source, by_hand = self.source, self.programs.options.cpu_forms
        for each in self.declarations:
            if each.body < 0:
                continue
            if "__global__" in each.words and not each.is_template and \
                    {each.scope.path + source.word(each.name)} & by_hand.keys():
                self.strip(each, Lack("its form is written by hand"))
            for at in range(each.first, each.last):
                word, token = source.words[at], source.tokens[at]
                if word == "<<<" and source.words[at - 1] != "operator":
                    self.strip(each, Lack("it launches a kernel", token))
                elif word == "__cluster_dims__":
                    self.strip(each, Lack("it uses a cluster of blocks", token, word))
                elif word in ("asm", "__asm", "__asm__") and at > each.body and not re.match(
                        r'\w*\(""(\)|:::)', "".join(source.words[at + 1:at + 6])):
                    self.strip(each, Lack("it uses inline PTX", token, word))
        for each, at in lockstep_loads(source, self.declarations):
            self.strip(each, Lack(IN_LOCKSTEP, source.tokens[at]))

    def lack_of(self, errors: list[Error], at: int) -> Lack:
        """Of the errors in one declaration, whose first is at this token."""
        tokens, error = self.source.tokens, errors[0]
        end = at
        while end < len(tokens) and tokens[end].place == tokens[at].place:
            end += 1
        inherited = [self.lacking_names[name] for name in error.names if name in self.lacking_names]
        lines = "".join(f"{tokens[int(each.tag) if each.tag.isdigit() else at].place}:"
                        f"{each.column and each.column + ':'} error: {each.text}\n"
                        for each in errors)
        return (left_out(error.text, tokens[at]) or (inherited[0] if inherited else None) or
                left_out(self.source.spelling(at, end), tokens[at]) or
                Lack(f"the C++ compiler says: {error.text.partition('; did you')[0]}", tokens[at],
                     "".join(error.names[:1]), lines))

    def blame(self, errors: list[Error]) -> bool:
        """Takes out what failed. An error in a declaration causes false ones in bodies, and those
        in what is appended, so only the first kind that there is counts. False: none was found."""
        found: dict[tuple[bool, Declaration], list[Error]] = {}
        for error in errors:
            holder = self.holder(int(error.tag)) if error.tag.isdigit() else None
            if holder and holder not in self.gone:
                found.setdefault((self.in_body(int(error.tag)), holder), []).append(error)
        for (in_body, holder), own in found.items():
            if in_body == all(key[0] for key in found):
                lack = self.lack_of(own, int(own[0].tag))
                if "static_assert" in holder.words and not holder.is_template and re.match(
                        r"static.assert(ion)? failed", own[0].text):
                    raise Refusal(said=lack.errors or str(lack))
                (self.strip if in_body else self.drop)(holder, lack)
        appended = {error.tag: error for error in reversed(errors) if error.tag[:1] in ("k", "v")}
        for tag, error in appended.items() if not found else ():
            if tag[0] == "v":
                del self.variables[tag[1:]]
                continue
            kernel = self.kernels[int(tag[1:])]
            kernel.addresses = kernel.addresses[1:]
            if not kernel.addresses and kernel.declaration:
                kernel.lack = self.lacks.get(kernel.declaration) or self.lack_of(
                    [error], kernel.declaration.name)
        return bool(found or appended)

    def run_compiler(self, *flags: str, tagged: bool) -> str:
        breaks = {at for each in self.declarations for at in (each.first, each.body, each.last + 1)}
        text = self.source.edited(breaks if tagged else None)
        unit = self.path.with_suffix(".ii")
        unit.write_bytes(encode(text + forms_text(self.kernels, self.variables)))
        return self.programs.run(*self.programs.cxx, *self.flags, *flags,
                                 *["-Wno-error"] * bool(self.lacks), unit)

    def errors(self, *flags: str) -> list[Error]:
        try:
            self.run_compiler(*flags, tagged=True)
            return []
        except Refusal as refusal:
            return list(read_errors(str(refusal)))

    def assembly(self) -> str:
        while True:
            try:
                return self.run_compiler("-S", "-o", "-", tagged=False)
            except Refusal:
                rounds = 0
                while self.blame(self.errors("-fsyntax-only")):
                    rounds += 1
                if not rounds and not self.blame(self.errors("-S", "-o", "-")):
                    raise

    def lack_of_symbol(self, demangled: str) -> Lack:
        path = split_function(demangled)[0]
        while re.search(r"<[^<>]*>", path) and "operator" not in path:
            path = re.sub(r"<[^<>]*>", "", path)
        name = "operator" if "operator" in path else path.rpartition("::")[2].lstrip("~")
        sentence = f"it uses {demangled}, which this file does not define"
        return (left_out(demangled) if demangled.startswith("operator new") else None) or \
            self.lacking_names.get(name) or left_out(demangled) or Lack(
                sentence, errors=f"{self.programs.options.source}: error: {sentence}\n")

    def read_object(self) -> None:
        compiled = ObjectFile(self.programs, self.path)
        in_c = {name for each in self.declarations if each.scope.is_c or '"C"' in each.words
                for name in each.names if not each.outer}
        stripped = {name for each in self.lacks if each.body >= 0 and not each.outer
                    for name in each.names}
        self.undefined = [name for name in compiled.undefined()
                          if CXX_RUNTIME.match(name) or name in in_c & stripped]
        compiling = [each for each in self.kernels if each.addresses]
        for kernel in (each for each in compiling if not each.entry):
            function = compiled.uses[compiled.places[f"evgpu_address_{kernel.number}"]][0]
            kernel.symbol = compiled.functions[function]
        demangled = self.programs.demangle(self.undefined + [each.symbol for each in compiling])
        # A host variable's constructor is not run, since it may need anything.
        constructed = compiled.writable & set(compiled.reached_from(*compiled.constructors))
        lacks = dict.fromkeys(constructed, Lack("it uses a variable that needs a constructor"))
        lacks.update((name, self.lack_of_symbol(demangled[name])) for name in self.undefined)
        for kernel in compiling:
            # Each array has one element more than it counts.
            kernel.param_count = compiled.sizes[f"evgpu_params_{kernel.number}"] // 8 - 1
            kernel.lack = next((lacks[place] for place in compiled.reached_from(
                compiled.places[f"evgpu_form_{kernel.number}"]) if place in lacks), None)
            if not kernel.entry:
                kernel.max_threads = compiled.sizes[f"evgpu_bound_{kernel.number}"] - 1
                named = of_symbol(kernel.symbol, demangled[kernel.symbol])
                kernel.path, kernel.params = named.path, named.params

    def make(self, target: str) -> Forms:
        for kernel in self.kernels:
            if not kernel.addresses:
                kernel.lack = left_out(kernel.path) or Lack("its definition was not found")
        self.strip_the_known()
        assembly = machine.guard_divisions(self.assembly(), target)
        if not self.lacks and "-w" not in self.programs.options.cxx_flags:
            self.warnings = self.programs.said
        self.programs.run(*self.programs.cxx, *self.programs.options.cxx_flags, "-w", "-g0", "-c",
                          "-x", "assembler", "-", "-o", self.path, given=assembly)
        self.read_object()
        unique = {each.symbol or each.path: each for each in reversed(self.kernels)
                  if each.addresses or not each.is_guess}
        self.kernels = list(unique.values())
        return self

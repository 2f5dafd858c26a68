"""The whole run: makes the CUDA image and the CPU forms, describes them, and links the two into an
object whose only global symbol is the module."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import machine
import opencl
from describe import Module, description_text
from forms import Forms
from image import Image, Nvcc
from kernels import Kernel, give_names, of_symbol, put_in_order
from lacks import Lack, read_errors
from objects import ObjectFile
from options import USAGE, Misuse, Options, arch_flags, find_nvcc, parse, setting_for
from preprocess import PUBLIC_HEADERS, Preprocessor
from programs import Programs, note, say
from sides import Side, Sides
from tokens import Refusal, Source, encode

# Nothing may need the C++ runtime. CUDA code reads one type as another, and narrows in braces.
FIXED_FLAGS = ["-fPIC", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-lto",
               "-fno-strict-aliasing", "-fno-math-errno", "-Wno-narrowing", "-Wno-unknown-pragmas",
               "-fvisibility=hidden", "-U_FORTIFY_SOURCE", "-U_GLIBCXX_ASSERTIONS"]
MAX_KERNELS = 4096


def for_make(path: str) -> str:
    return re.sub(r"([ \t#:])", r"\\\1", path).replace("$", "$$")


class Build:
    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.programs = Programs(options, folder)
        self.target = self.programs.run(*self.programs.cxx, *options.cxx_flags, "-dumpmachine")
        self.flags = [f"-std={options.std}", "-O2", *machine.protection_flags(self.target),
                      *options.cxx_flags, *FIXED_FLAGS]
        self.files = [options.source]
        # In a file, because nvcc would split a value at its commas. It follows the built-in
        # headers, which a name such as T would break, so assert.h must see NDEBUG anew.
        macros = folder / "macros.h"
        macros.write_bytes(encode("".join(f'#line 1 "<command-line>"\n{line}\n'
                                          for line in options.macros) + "#include <assert.h>\n"))
        self.nvcc = self.find_nvcc(macros)
        self.preprocessor = Preprocessor(self.programs, self.flags, macros,
                                         self.nvcc.toolkit() if self.nvcc else None)

    def find_nvcc(self, macros: Path) -> Nvcc | None:
        options = self.options
        command = [] if options.cuda is False else find_nvcc(options)
        if command:
            return Nvcc(self.programs, command, macros)
        if options.cuda:
            raise Refusal("nvcc was not found; name it with --nvcc, or set $CUDA_HOME")
        if options.cuda is None:
            note(f"nvcc was not found, so {options.name} has no CUDA image and will not load on a "
                 "GPU (--no-cuda silences this)")
        return None

    def kernels_of(self, image: Image) -> list[Kernel]:
        demangled = self.programs.demangle(list(image.entries))
        kernels = [of_symbol(symbol, demangled[symbol]) for symbol in image.entries]
        for kernel in kernels:
            kernel.entry = image.entries[kernel.symbol]
        return kernels

    def avoid_more(self, forms: Forms, sides: Sides, avoided: list[Side]) -> Source | None:
        """Adds the sides of #if that kernels fail in, where another side can stand in."""
        source, refused = None, set()
        for lack in (each.lack for each in forms.kernels):
            for side in sides.having(lack.token, lack.word) if lack and lack.token else ():
                if side in avoided:
                    break
                if side in refused:
                    continue
                try:
                    source = self.preprocessor.run(sides.avoiding([*avoided, side]))
                except Refusal:
                    refused.add(side)
                    continue
                avoided.append(side)
                self.files += self.preprocessor.user_s_files(source)
                break
        return source

    def make_forms(self, source: Source, sides: Sides, kernels: list[Kernel] | None) -> Forms:
        """The first attempt that gives the most kernels a form."""
        avoided: list[Side] = []
        attempts: list[Forms] = []
        while True:
            try:
                attempts.append(Forms(self.programs, self.flags, source, kernels,
                                      self.folder / f"forms-{len(attempts)}.o").make(self.target))
            except Refusal:
                if not attempts:
                    raise
                break
            other = self.avoid_more(attempts[-1], sides, avoided)
            if not other:
                break
            source = other
        return max(attempts, key=lambda forms: sum(not each.lack for each in forms.kernels))

    def make_module(self) -> tuple[Module, Forms | None]:
        """With an image, nvcc judges the source, and nothing that the CPU lacks is an error."""
        source = forms = failure = None
        try:
            source = self.preprocessor.run()
            self.files += self.preprocessor.user_s_files(source)
        except Refusal as refusal:
            failure = refusal
        sides = Sides(self.files)
        image = self.nvcc.image(not source or sides.vary_by_architecture()) if self.nvcc else None
        self.files += image.files if image else []
        kernels = self.kernels_of(image) if image else None
        try:
            forms = self.make_forms(source, sides, kernels) if source else None
        except Refusal as refusal:
            failure = refusal
        if forms:
            say(forms.warnings)
            module = Module(forms.kernels, has_forms=True, undefined=forms.undefined)
        elif kernels is None:
            raise failure or Refusal()
        else:
            error = next(read_errors(str(failure)), None)
            for kernel in kernels:
                kernel.lack = Lack("the file does not compile for the CPU: " +
                                   (error.text if error else str(failure)))
            module = Module(kernels)
        module.image = image.data if image else None
        put_in_order(module.kernels)
        give_names(module.kernels, forms.enumerators if forms else {})
        return module, forms

    def check(self, kernels: list[Kernel]) -> None:
        options = self.options
        if len(kernels) > MAX_KERNELS:
            raise Refusal(f"{options.source} has {len(kernels)} kernels; the limit is "
                          f"{MAX_KERNELS}")
        for flag, names in (("--cpu", list(options.cpu_forms)),
                            ("--max-shared", list(options.max_shared))):
            for name in names:
                if not any(setting_for({name: True}, each.name) for each in kernels):
                    raise Refusal(f'{flag} names "{name}", but the kernels of {options.source} are '
                                  + (", ".join(each.name for each in kernels) or "none"))
        for function in set(options.cpu_forms.values()) & {each.name for each in kernels}:
            raise Refusal(f'--cpu needs a function whose name is no kernel\'s, not "{function}"')

    def report(self, module: Module, forms: Forms | None) -> None:
        options = self.options
        lacking = [(each, each.lack) for each in module.kernels
                   if each.lack and not setting_for(options.cpu_forms, each.name)]
        mistakes = "".join(dict.fromkeys(lack.errors for _, lack in lacking))
        if mistakes and module.image is None:
            raise Refusal(said=mistakes)
        self.check(module.kernels)
        for kernel, lack in lacking:
            note(f'"{kernel.name}" has no CPU form: {lack}', kernel.place)
        if lacking and options.require_cpu:
            raise Refusal("--require-cpu asks for a CPU form of each kernel")
        stems = {each.stem.rpartition("::")[2] for each in module.kernels}
        for name in (forms.source.tokens[each.name] for each in forms.templates) if forms else ():
            if name.text not in stems:
                note(f'"{name.text}" is not in the module; instantiate it, as in `template '
                     f"__global__ void {name.text}<...>(...);`", name.place)
        if not module.kernels and module.image is None:
            raise Refusal(f"{options.source} has no kernels")
        if not module.kernels:
            note(f"{options.source} has no kernels")
        for kernel in module.kernels if options.verbose else ():
            note(f'the module has "{kernel.name}"', kernel.place)

    def link(self, module: Module, forms: Forms | None) -> Path:
        """Keeps only what the description uses, and hides it. Kernels may then share their names
        with other modules', and with the program's."""
        programs, name = self.programs, self.options.name
        description, result = self.folder / "description.o", self.folder / "module.o"
        programs.run(*programs.cxx, *self.flags, "-w", "-g0", "-ffunction-sections", "-c",
                     f"-I{PUBLIC_HEADERS}", "-x", "c++", "-", "-o", description,
                     given=description_text(module, self.options))
        if forms:
            programs.binutils("objcopy", "--remove-section=.init_array", forms.path)
        programs.run(*programs.cxx, *(each for each in self.options.cxx_flags
                                      if re.match(r"-m|--target", each)),
                     "-r", "-nostdlib", "-w", f"-Wl,--gc-sections,--build-id=none,-u,{name}",
                     description, *([forms.path] if forms else []), "-o", result)
        # The linker leaves the names that the dropped code used.
        programs.binutils("objcopy", "--remove-section=.group", f"--keep-global-symbol={name}",
                          *(f"--strip-unneeded-symbol={each}"
                            for each in ObjectFile(programs, result).undefined()), result)
        return result

    def write_rule(self, depfile: str) -> None:
        """Each header gets an empty rule too, so that removing one does not stop make."""
        files = [for_make(file) for file in dict.fromkeys(self.files)]
        targets = " ".join(self.options.targets) or for_make(self.options.output)
        Path(depfile).write_bytes(encode(f"{targets}: " + " \\\n ".join(files) + "\n" +
                                         "".join(f"{file}:\n" for file in files[1:])))

    def make(self) -> None:
        options = self.options
        module, forms = self.make_module()
        self.report(module, forms)
        module.opencl = opencl.source_of(options, self.files)
        result = self.link(module, forms)
        if options.depfile:
            self.write_rule(options.depfile)
        try:
            shutil.copyfile(result, options.output)
        except BaseException:
            if os.path.isfile(options.output):
                os.unlink(options.output)  # or make would take half an object for a new one
            raise


def check_before_starting(options: Options) -> None:
    arch_flags(options)
    opencl.read_text(options.source)
    for path in filter(None, (options.output, options.depfile)):
        if os.path.exists(path) and os.path.samefile(path, options.source):
            raise Refusal(f"writing {path} would overwrite the source")
        if not Path(path).parent.is_dir():
            raise Refusal(f"there is no folder {Path(path).parent} for {path}")


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options = parse(arguments)
        if options.help:
            print(USAGE, end="")
            return 0
        check_before_starting(options)
        with tempfile.TemporaryDirectory(prefix="evgpu-compile-") as folder:
            Build(options, Path(folder)).make()
        return 0
    except OSError as error:
        problem = Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Refusal as refusal:
        problem = refusal
    except KeyboardInterrupt:
        return 130
    say(f"{problem}\n")
    if isinstance(problem, Misuse):
        say("evgpu-compile --help lists the options\n")
        return 2
    return 1

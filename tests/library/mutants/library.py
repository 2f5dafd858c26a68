"""Builds libevgpu from a copy of src/, sound or with one plant. Sources and flags are those of
the build that the tests came from, but for -O0. The source tree is only read."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor


class BuildError(Exception):
    pass


def call(command, folder, environment=None):
    result = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)
    if result.returncode:
        raise BuildError(result.stderr)
    return result.stdout


def ask_make(build, variables):
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    output = call(["make", "-s", "--no-print-directory", f"--eval=answer: ; @: $(info {variables})",
                   "answer"], build / "src", environment)
    return shlex.split(output.splitlines()[-1])  # make may first have renewed its Makefile


def compiler_for(build, sources):
    """The command to run in the build's src/, for a file of the folder of sources."""
    compiler, *flags = ask_make(build, "$(COMPILE)")
    first = next(i for i, flag in enumerate(flags) if flag.startswith("-"))
    return [compiler, *flags[:first], f"-I{sources}", *flags[first:], "-O0", "-g0", "-fPIC",
            "-Wno-error", "-Werror=implicit-function-declaration"]


class Library:
    def __init__(self, source, build, folder):
        self.real = build / "src"
        self.src = folder / "src"
        self.folder = folder
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source / "src", self.src,
                        ignore=shutil.ignore_patterns(".*", "*.o", "*.lo", "*.la"))
        self.compiler = compiler_for(build, self.src)
        self.libraries = ask_make(build, "$(LDFLAGS) $(libevgpu_la_LIBADD) $(LIBS)")
        self.units = [name.removesuffix(".lo")
                      for name in ask_make(build, "$(libevgpu_la_OBJECTS)")]
        self.sound = self.compile(self.units, "sound")
        self.reads = {unit: {os.path.normpath(self.real / word) for word in
                             self.sound[unit].with_suffix(".d").read_text().split()}
                      for unit in self.units}

    def call(self, command):
        call(command, self.real)

    def compile(self, units, kind):
        objects = {unit: self.folder / kind / (unit.replace("/", "-") + ".o") for unit in units}
        (self.folder / kind).mkdir(exist_ok=True)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(self.call, (
                [*self.compiler, "-MMD", "-c", self.src / f"{unit}.c", "-o", objects[unit]]
                for unit in units)))
        return objects

    def link(self, objects, kind):
        """Gives the folder to put first in LD_LIBRARY_PATH."""
        name = os.readlink(self.real / ".libs/libevgpu.so")
        soname = ".".join(name.split(".")[:3])
        self.call([*self.compiler, "-shared", f"-Wl,-soname,{soname},-z,nodelete",
                   f"-Wl,--version-script={self.src}/libevgpu.map",
                   "-o", self.folder / kind / soname, *objects.values(), *self.libraries])
        return self.folder / kind

    def build_sound(self):
        return self.link(self.sound, "sound")

    def build_with(self, plant):
        file, damaged = plant.applied()
        path = self.src / file
        units = [unit for unit in self.units if str(path) in self.reads[unit]]
        if not units:
            raise BuildError(f"this build does not use {file}")
        text = path.read_text()
        path.write_text(damaged)
        try:
            return self.link(self.sound | self.compile(units, "planted"), "planted")
        finally:
            path.write_text(text)

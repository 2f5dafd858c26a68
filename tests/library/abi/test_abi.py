"""What the library shows to the outside: its symbols, its record, its needs and its headers."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from abi import (BUILD, CC, CONSTANTS, HEADERS, INCLUDE, LIBRARY, PEER_HEADER, PEER_LIBRARY, RECORD,
                 SOURCE, constants, describe, header_text, output)

ARCHIVE = BUILD / "src/.libs/libevgpu.a"
HINT = 'if this is a deliberate addition, "./run abi-record" rewrites the record'


def symbols(*options):
    """(kind, name) pairs, without the names of the versions themselves."""
    rows = (line.split() for line in output("nm", "--defined-only", *options).splitlines())
    return [(row[1], row[2]) for row in rows if len(row) == 3 and row[1] != "A"]


def functions_in(*headers):
    return set(re.findall(r"\b(evgpu_\w+)\(", header_text(headers)))


@unittest.skipUnless(LIBRARY.exists(), "the shared library is not built")
class SharedLibrary(unittest.TestCase):
    def test_exports_exactly_the_functions_that_the_headers_declare(self):
        declared = functions_in(*set(HEADERS) - {PEER_HEADER}) | {"evg_hook"}
        exported = {name.split("@")[0] for _, name in symbols("-D", LIBRARY)}
        self.assertIn("evgpu_submit", declared)
        self.assertEqual(exported, declared - {"evgpu_bench_open"})  # the user defines that

    def test_every_export_is_a_versioned_function(self):
        release = re.search(r'PACKAGE_VERSION "(.*)"', (BUILD / "config.h").read_text())[1]
        for kind, name in symbols("-D", "--with-symbol-versions", LIBRARY):
            self.assertEqual(kind, "T", name)
            self.assertRegex(name,
                             rf"^(evgpu_\w+@@?EVGPU_[0-9.]+|evg_hook@@EVGPU_PRIVATE_{release})$")

    def test_needs_only_libc_and_libevent(self):
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "-d", LIBRARY))
        self.assertTrue(needed)
        for name in needed:
            self.assertRegex(name, r"^(libc\.|libpthread\.|libdl\.|ld-linux|libevent_core-)")

    def test_takes_no_static_tls_which_dlopen_can_run_out_of(self):
        self.assertNotIn("STATIC_TLS", output("readelf", "-d", LIBRARY))

    def test_stack_is_not_executable(self):
        self.assertRegex(output("readelf", "-lW", LIBRARY), r"GNU_STACK.* RW +0x")


@unittest.skipUnless(PEER_LIBRARY.exists(), "libevgpu-ucx is not built")
class PeerLibrary(unittest.TestCase):
    def test_exports_exactly_the_functions_that_its_header_declares(self):
        exported = {name for _, name in symbols("-D", "--with-symbol-versions", PEER_LIBRARY)}
        self.assertEqual({name.split("@@EVGPU_UCX_")[0] for name in exported},
                         functions_in(PEER_HEADER))

    def test_takes_no_private_function_but_the_hook(self):
        wanted = output("nm", "-Du", "--with-symbol-versions", PEER_LIBRARY)
        self.assertEqual(re.findall(r"\bevg_\w+@?[A-Z_]*", wanted), ["evg_hook@EVGPU_PRIVATE_"])


@unittest.skipUnless(ARCHIVE.exists(), "the static library is not built")
class StaticLibrary(unittest.TestCase):
    def test_global_names_cannot_collide_with_a_program_s(self):
        # NVTX's headers define weak ones, for all that use them in a program to share.
        names = [name for kind, name in symbols("-g", ARCHIVE)
                 if not (kind in "VW" and "nvtx" in name.lower())]
        self.assertIn("evgpu_submit", names)
        self.assertEqual([name for name in names if not re.match(r"evgpu_|evg_|__", name)], [])


@unittest.skipUnless(sys.maxsize > 2**32, "the record is of a 64-bit build")
class Record(unittest.TestCase):
    def difference_from(self, record):
        if not (shutil.which("abidiff") and LIBRARY.exists()):
            self.skipTest("needs libabigail and the shared library")
        if ".debug_info" not in output("readelf", "-S", LIBRARY):
            self.skipTest("the library was built without -g")
        with tempfile.TemporaryDirectory() as folder:
            old, new = Path(folder, "old"), Path(folder, "new")
            old.write_text(record)
            new.write_text(describe(LIBRARY))
            result = subprocess.run(["abidiff", old, new], capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    def test_functions_and_structs_match(self):
        status, report = self.difference_from(RECORD.read_text())
        self.assertEqual(status, 0, f"{HINT}\n{report}")

    def test_a_moved_field_is_noticed(self):
        moved = re.sub(r"offset-in-bits='\d+'(>\s*<var-decl name='dispatch_us')",
                       r"offset-in-bits='72'\1", RECORD.read_text())
        status, report = self.difference_from(moved)
        self.assertNotEqual(status, 0)
        self.assertIn("dispatch_us", report)

    def test_holds_no_private_struct(self):
        """abidw takes a private header for a public one if their file names are the same."""
        recorded = set(re.findall(r"class-decl name='(\w+)' size-in-bits", RECORD.read_text()))
        self.assertIn("evgpu_opts", recorded)
        self.assertEqual(recorded - set(re.findall(r"struct (\w+) \{", header_text())), set())

    def test_constants_match(self):
        self.assertEqual(constants(), CONSTANTS.read_text(), HINT)


class Headers(unittest.TestCase):
    # Macros are only compiled where they are used.
    USE = """
        uint32_t use(struct evgpu_buf *buf, int value)
        {
            struct evgpu_arg args[] = {EVGPU_IN(buf), EVGPU_OUT(buf), EVGPU_INOUT(buf),
                                       EVGPU_RANGE(EVGPU_ARG_READ, buf, value, 8),
                                       EVGPU_VALUE(value)};
            evgpu_launch(NULL, NULL, NULL, &EVGPU_ADDRESS(buf), 1);
            evgpu_launch(NULL, NULL, NULL, &EVGPU_VALUE(args[0].size), 1);
            return args[0].kind;
        }
    """

    def compile_each(self, compiler, *flags, headers=HEADERS):
        self.assertTrue(headers)
        for header in headers:
            include = f"#include <evgpu/{header.name}>\n"
            output(*compiler, *flags, "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion",
                   "-Werror", "-fsyntax-only", "-I", INCLUDE, "-",
                   stdin=include + include + self.USE + "\n")

    def test_each_compiles_alone_as_c11(self):
        self.compile_each(CC, "-xc", "-std=c11", "-Wstrict-prototypes")

    def test_each_compiles_alone_as_cxx11(self):
        compiler = shlex.split(os.environ["CXX"])
        if not shutil.which(compiler[0]):
            self.skipTest("there is no C++ compiler")
        self.compile_each(compiler, "-xc++", "-std=c++11")

    def test_the_cxx_header_compiles_alone_as_cxx20(self):
        if not (BUILD / "examples/cxx/coroutines").exists():
            self.skipTest("built without C++20")
        self.compile_each(shlex.split(os.environ["CXX"]), "-xc++", "-std=c++20",
                          headers=sorted(INCLUDE.glob("evgpu/*.hpp")))

    def test_each_is_installed(self):
        rules = (SOURCE / "src/Makefile.am").read_text() + (SOURCE / "src/ucx/ucx.mk").read_text()
        listed = re.findall(r"\.\./include/(\S+)", rules)
        self.assertEqual({INCLUDE / name for name in listed}, set(INCLUDE.glob("evgpu/*")))


if __name__ == "__main__":
    unittest.main(verbosity=2)

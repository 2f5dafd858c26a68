"""evgpu-compile as a user meets it: its files, options, errors and refusals."""

import os
import random
import sys
import unittest

from test_forms import MIXED
from tool import HERE, NVCC, SOURCE, InFolder, long_form, needs_nvcc

sys.path.insert(0, str(SOURCE / "src/compile"))
import opencl  # noqa: E402
import options  # noqa: E402
from declarations import needed, read_declarations, with_members  # noqa: E402
from kernels import in_source, of_symbol  # noqa: E402
from lockstep import lockstep_loads  # noqa: E402
from rewrite import rewrite  # noqa: E402
from tokens import OPENING, TOKEN, Refusal, Source  # noqa: E402

QUICK = ("--no-cuda", "-O0")
WITH_CUDA = ("--nvcc", NVCC, "-arch=compute_75", "-O0") if NVCC else QUICK


def kernel(body, before=""):
    return f'{before}\nextern "C" __global__ void k(int *out)\n{{\n    {body}\n}}\n'


class Files(InFolder):
    def test_names_and_bytes_as_users_save_them(self):
        source, headers, out = "my kernels/2-größe (v1).cu", "in, c#1 $HOME's", "out put/k 1.o"
        self.write(f"{headers}/size s.h", b"\xef\xbb\xbf#pragma once\r\n#define SIZE \\\r\n 4\r\n")
        self.write("my kernels/gpu.h", "#define UNUSED\n")
        self.write(source, b"\xef\xbb\xbf" + kernel(
            "__shared__ T x[SIZE]; // caf\xe9\n assert(0); x[3] = SUM(PAIR) + sizeof TEXT + FLAG;"
            "*out = x[3] + SIZE;",
            '#include "size s.h"\n#ifdef __CUDA_ARCH__\n#include "gpu.h"\n#endif\n'
            "#define SUM(...) add(__VA_ARGS__)\n#ifdef GONE\n#error\n#endif\n"
            "__device__ int add(int a, int b) { return a + b; }"
        ).replace("\n", "\r\n").encode("latin-1"))
        (self.folder / "out put").mkdir()
        said = self.compile(*WITH_CUDA, source, "-I", headers, "-DT=int", "-D", "PAIR=10, 20",
                            '-DTEXT="a b"', "-DFLAG", "-DNDEBUG", "-DGONE", "-UGONE",
                            "--opencl-shared", "-MD", "-o", out)
        self.assertEqual(said, "")
        module = self.load(out)("_2_gr__e__v1__module")
        self.assertEqual(module.results(), {"k": 39})
        self.assertIn(b"#define SIZE \\\n 4", module.opencl)
        self.assertNotIn(b"\xef\xbb\xbf", module.opencl)
        if NVCC:
            self.assertRegex(module.image(), rb"(?s)\.entry k\(.*, 39;")

        self.write("Makefile", "out\\ put/k\\ 1.o:\n\tfalse\ninclude out\\ put/k\\ 1.d\n")
        self.command("make", "-q")
        for file in [source, f"{headers}/size s.h"] + ["my kernels/gpu.h"] * bool(NVCC):
            self.command("make", "-q", "-W", file, status=1)
        os.unlink(self.folder / headers / "size s.h")
        self.command("make", "-q", status=1)

    def test_what_is_not_source_is_named(self):
        self.write("wide.cu", kernel("").encode("utf-16"))
        self.write("binary.cu", b"\x7fELF\0")
        self.write("k.cu", kernel(""))
        for arguments, words in ((["wide.cu"], "UTF-16"), (["binary.cu"], "not text"),
                                 (["none.cu"], "cannot read none.cu"), (["."], "Is a directory"),
                                 (["k.cu", "-o", "./k.cu"], "overwrite the source"),
                                 (["k.cu", "-o", "no/k.o"], "no folder no"),
                                 (["k.cu", "--cxx", "no-such++"], '"no-such++"')):
            self.assertIn(words, self.compile(*QUICK, *arguments, status=1))
        self.assertEqual((self.folder / "k.cu").read_text(), kernel(""))

    def test_declarations_of_every_form_and_two_modules_with_the_same_names(self):
        self.assertEqual(self.compile(*QUICK, HERE / "dialect.cu"), "")
        self.write("system/row.h", "static __device__ int row = 8;")
        self.write("other.cu", '#include <row.h>\nextern "C" __global__ void '
                   "kernel_shared(int *out) { __shared__ int one; *out = one = row; }")
        self.compile(*QUICK, "other.cu", "--name", "second", CPLUS_INCLUDE_PATH="system")
        find = self.load("dialect.o", "other.o")
        self.assertEqual(list(find("dialect_module").results().items()),
                         [("kernel_" + name, 7) for name in
                          ("from_a_macro", "in_a_block", "declared_before", "shared", "variables",
                           "template<7>", "mangled")])
        self.assertEqual(find("second").results(), {"kernel_shared": 8})
        self.assertRegex(self.command("nm", "-gP", "--defined-only", "dialect.o"),
                         r"^dialect_module [^\n]*\n$")

    @long_form
    @needs_nvcc
    def test_nvcc_takes_those_declarations_too_for_the_architectures_asked(self):
        self.compile("--nvcc", NVCC, "-arch", "8.6, sm_80", HERE / "dialect.cu")
        image = self.load("dialect.o")("dialect_module").image()
        self.assertIn(b".target sm_80", image)
        self.assertEqual(image.count(b"\x7fELF"), 2)


class Cuda(InFolder):
    def test_a_missing_nvcc_is_said_and_can_be_an_error(self):
        self.write("k.cu", kernel("*out = 7;"))
        without = {"CUDA_HOME": str(self.folder), "CUDA_PATH": ""}
        self.assertIn("nvcc was not found",
                      self.compile("k.cu", "--require-cuda", status=1, **without))
        self.assertIn("no CUDA image", self.compile("k.cu", "-O0", **without))
        module = self.load("k.o")("k_module")
        self.assertEqual((module.cuda_image, module.results()), (None, {"k": 7}))

    def test_architectures_as_people_write_them(self):
        def flags(*arguments, apart=False):
            made = options.arch_flags(options.parse([*arguments, "k.cu"]), apart)
            return " ".join(made).replace("-gencode=arch=compute_", "").replace(",code=", ">")

        self.assertEqual(flags(), "75>compute_75 75>sm_75 75>sm_80 75>sm_90")
        for words in (["-arch", "90,86"], ["--arch=8.6;9.0"], ["-arch=sm_86", "-arch", " 90 86 "]):
            self.assertEqual(flags(*words), "86>compute_86 86>sm_86 86>sm_90")
        self.assertEqual(flags("-arch=compute_80"), "80>compute_80")
        self.assertEqual(flags("-arch=120,90a,80"), "80>compute_80 80>sm_80 80>sm_120 90a>sm_90a")
        self.assertEqual(flags(apart=True),
                         "75>compute_75 75>sm_75 80>sm_80 90>sm_90 90>compute_90")
        self.assertEqual(flags("-arch=native"), "-arch=native")
        self.assertEqual(flags("-gencode", "arch=compute_80,code=sm_80"), "")

    def test_a_kernel_with_a_form_by_hand_may_use_what_the_cpu_lacks(self):
        self.write("k.cu", kernel('asm("mov.u32 %0, %%smid;" : "=r"(*out));'))
        self.write("hand.c", "int hand(void *g, void *b, int **a) { **a = 9; return 0; }")
        self.assertRegex(self.compile(*QUICK, "k.cu", "--require-cpu", status=1),
                         r"inline PTX \(k.cu:4\)\n.*error: --require-cpu")
        self.compile(*QUICK, "k.cu", "--require-cpu", "--cpu", "k=hand")
        self.assertEqual(self.load("k.o", "-fPIC", "hand.c")("k_module").results(), {"k": 9})


class Errors(InFolder):
    def refusal(self, text, *arguments):
        self.write("k.cu", text)
        said = self.compile(*(arguments or QUICK), "k.cu", status=1)
        self.assertEqual([path.name for path in self.folder.glob("*.[od]")], [])
        return said

    def test_the_compiler_s_own_stand_against_the_user_s_lines(self):
        self.write("part.h", "\n__device__ int part() { return absent; }\n")
        said = self.refusal(kernel("__shared__ float a[2],\n b[2];\n    *out = misspelt;",
                                   '#include "part.h"') + "__global__ void j() { part(); }")
        self.assertRegex(said, r"k\.cu:6:12: error: .*misspelt")
        self.assertRegex(said, r"part\.h:2:\d+: error: .*absent")

    @needs_nvcc
    def test_and_so_do_nvcc_s(self):
        self.write("a,b/k.cu", kernel("#ifdef __CUDA_ARCH__\n*out = misspelt;\n#endif"))
        self.assertRegex(self.compile(*WITH_CUDA, "a,b/k.cu", status=1),
                         r"^a,b/k\.cu\(5\): error: .*misspelt")

    def test_a_kernel_that_is_not_there(self):
        said = self.refusal(kernel(""), *QUICK, "--max-shared", "j=1")
        self.assertIn('names "j", but the kernels of k.cu are k', said)

    def test_without_nvcc_what_may_be_a_mistake_is_an_error(self):
        self.assertIn("uses elsewhere(int), which this file does not define",
                      self.refusal(kernel("elsewhere(1);", "__device__ void elsewhere(int);")))
        self.assertIn("k.cu:3: error: this '{' is never closed", self.refusal(kernel("{")))

    @long_form
    def test_and_so_are_these(self):
        for text, words in ((kernel("", "#include <cudnn.h>\n#if CUDNN_MAJOR\n#endif"), "k.cu:2"),
                            (kernel("", "#include <custom.h>"), "custom.h"),
                            (kernel("__shared__ int x = 1;"), "k.cu:4"),
                            (kernel("", "static_assert(sizeof(int) == 3);"), "k.cu:1.*assertion"),
                            (kernel("", "int no_semicolon"), "k.cu:2"),
                            ("__globl__ void k(int *out) {}", "no kernels")):
            self.assertRegex(self.refusal(text), words)

    def test_a_wrong_command_line_gives_2_and_its_cause(self):
        self.assertIn("--opencl-shared", self.compile("--help"))
        self.assertIn("one source file", self.compile(status=2))
        for words, cause in (("a.cu b.cu", "given 2"), ("a.cu -o", "needs a value"),
                             ("a.cu --fast", "unknown option"), ("a.cu --name a-b", "identifier"),
                             ("a.cu --cpu k", "KERNEL=FUNCTION"), ("a.cu -std=c11", r"not C\+\+"),
                             ("a.cu --max-shared k=1e9", "KERNEL=BYTES"),
                             ("a.cu --max-shared k=300000", "limit"),
                             ("a.cu -arch ampere", "no architecture"),
                             ("a.cu --opencl a.cl --opencl-shared", "exclude")):
            with self.assertRaisesRegex(options.Misuse, cause):
                options.arch_flags(options.parse(words.split()))


class OpenCL(InFolder):
    def test_headers_are_pasted_and_the_result_preprocesses_alone(self):
        self.write("once.h", '#pragma once\n#include "k.cl"\nonce\n')
        self.write("far/twice.h", "twice\n")
        self.write("k.cl", '#if 0\n#include "once.h"\n#include "absent.h"\n#endif\n'
                   '/*\n#include "once.h"\n*/\n#include "once.h" // a\n#include "once.h"\n'
                   '#include <twice.h>\n#include "far/twice.h"\nN __LINE__\n')
        chosen = options.parse(["a.cu", "--opencl", f"{self.folder}/k.cl", "-DN=3",
                                f"-I{self.folder}/far"])
        files = []
        self.write("alone/all.c", opencl.source_of(chosen, files))
        self.assertEqual(self.command("cpp", "-P", "alone/all.c").split(),
                         ["once", "twice", "twice", "3", "12"])
        self.assertEqual({os.path.basename(file) for file in files}, {"k.cl", "once.h", "twice.h"})


def balanced(words):
    closing, kept = [], []
    for word in words:
        if word in OPENING:
            closing.append(OPENING[word])
        if word not in OPENING.values():
            kept.append(word)
        elif closing:
            kept.append(closing.pop())
    return kept + closing[::-1]


class Fuzz(unittest.TestCase):
    def test_mangled_source_is_rewritten_or_refused_and_keeps_its_lines(self):
        words = [match[0] for match in TOKEN.finditer((HERE / "dialect.cu").read_text() + MIXED)]
        percent = int(os.environ.get("EVGPU_TORTURE_PERCENT", 100))
        for seed in range(300 * percent if os.environ.get("EVGPU_TORTURE") == "1" else 300):
            draw = random.Random(seed)
            first = draw.randrange(len(words))
            part = words[first:first + draw.choice((3, 10, 200))]
            for _ in range(draw.randrange(4)):
                at = draw.randrange(len(part) + 1)
                part[at:at + draw.randrange(3)] = draw.sample(words, draw.randrange(3))
            if seed % 8:
                part = balanced(part)
            text = '# 1 "a.cu"\n' + "".join(word + draw.choice(" \n") for word in part)
            with self.subTest(seed=seed):
                try:
                    source = Source(text, ())
                    declarations = read_declarations(source)
                    for each in in_source(source, declarations):
                        of_symbol("", each.addresses[0])
                    list(lockstep_loads(source, list(with_members(declarations))))
                    rewrite(source, declarations)
                    for each in set(declarations) - set(needed(source, declarations, {"Pair"})):
                        source.cut(each.first, each.last)
                    self.assertEqual(source.edited().count("\n"), text.count("\n"))
                    opencl.KERNEL.sub(opencl.adapt, text)
                except Refusal as refusal:
                    self.assertIn("error: ", str(refusal))


if __name__ == "__main__":
    unittest.main(verbosity=2)

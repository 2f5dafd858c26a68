"""The emulator under the sanitizers, and in the long form with other compilers and processors."""

import shutil
import unittest

from tool import CC, HERE, NVCC, SANITIZER, SOURCE, InFolder, long_form, needs_nvcc

PLANTED = """
extern "C" __global__ void k(int *out, int how)
{
    __shared__ int fixed[64];
    extern __shared__ int dynamic[];
    int own[4] = {};

    __syncthreads();
    int me = threadIdx.x, past = me == 63;
    fixed[me] = dynamic[me + (past && how == 1)] = 0;
    *(fixed + me + (past && how == 2)) = 0;
    out[me + (how == 4 ? 0 : 64 * blockIdx.x)] = *(own + 4 * (past && how == 3));
}
"""
TWO_BLOCKS = """
#include <evgpu/evgpu.h>
#include <pthread.h>
#include <stdlib.h>
extern const struct evgpu_module_desc k_module;
static int out[128], how, ended;
static void *run(void *block)
{
    while (__atomic_load_n(&ended, __ATOMIC_RELAXED) < *(int *)block) /* orders nothing */
        continue;
    k_module.kernels->cpu(&(struct evgpu_grid){{2, 1, 1}, {64, 1, 1}, 256}, block,
                          (void *[]){out, &how});
    __atomic_fetch_add(&ended, 1, __ATOMIC_RELAXED);
    return 0;
}
int main(int count, char **words)
{
    pthread_t other;
    how = atoi(words[1]);
    pthread_create(&other, 0, run, (uint32_t[]){1, 0, 0});
    run((uint32_t[]){0, 0, 0});
    return pthread_join(other, 0);
}
"""


class Sanitizers(InFolder):
    def planted(self):
        flags = f"-fsanitize={SANITIZER}", "-O1", "-g"
        self.write("k.cu", PLANTED)
        self.write("main.c", TWO_BLOCKS)
        self.compile("--no-cuda", "--cxx", " ".join(CC), *flags, "k.cu")
        self.command(*CC, *flags, f"-I{SOURCE}/include", "main.c", "k.o", "-lm", "-pthread")
        self.assertEqual(self.command("./a.out", "0"), "")

    @unittest.skipUnless(SANITIZER == "address", "needs that build")
    def test_address_finds_an_overrun_of_shared_memory_and_of_a_fiber_s_array(self):
        self.planted()
        for how, words in (("1", "use-after-poison.*k.cu:10"), ("2", "heap-buffer-over.*k.cu:11"),
                           ("3", "stack-buffer-over.*k.cu:12")):
            self.assertRegex(self.command("./a.out", how, status=None), "(?s)" + words)

    @unittest.skipUnless(SANITIZER == "thread", "needs that build")
    def test_thread_finds_a_race_between_blocks(self):
        self.planted()
        self.assertRegex(self.command("./a.out", "4", status=None), "(?s)data race.*k.cu:12")


@long_form
@unittest.skipIf(SANITIZER, "the same as in the plain build")
class Elsewhere(InFolder):
    def check(self, cc, *flags, runner=()):
        for program in (cc, *runner[:1]):
            if not shutil.which(program):
                self.skipTest(f"needs {program}")
        for name in ("shapes", "edges"):
            self.compile("--no-cuda", "--cxx", cc, *(f"-Xcxx={flag}" for flag in flags),
                         HERE / f"{name}.cu")
        self.command(cc, "-O1", *flags, "-D_GNU_SOURCE", f"-I{SOURCE}/include", HERE / "direct.c",
                     HERE / "references.c", "shapes.o", "edges.o", "-lm", "-pthread")
        self.assertIn("can never be met", self.command(*runner, "./a.out"))

    def test_aarch64(self):
        qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"
        self.check("aarch64-linux-gnu-gcc", runner=qemu)
        self.check("aarch64-linux-gnu-gcc", "-O3", "-march=armv8.5-a+sve", runner=qemu)
        self.assertIn("BTI, PAC", self.command("readelf", "-n", "shapes.o"))
        self.check("aarch64-linux-gnu-gcc", "-DEVGPU_UCONTEXT=1", runner=qemu)

    def test_swapcontext(self):
        self.check("gcc", "-DEVGPU_UCONTEXT=1")

    def test_unoptimised_and_with_every_register_of_this_processor(self):
        self.check("gcc", "-O0")
        self.check("gcc", "-O3", "-march=native", "-fstack-protector-all")

    def test_clang(self):
        self.check("clang")
        self.compile("--no-cuda", "--cxx", "clang", HERE / "dialect.cu")
        self.assertEqual(set(self.load("dialect.o")("dialect_module").results().values()), {7})
        self.check("clang", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
        self.check("clang", "-O1", "-fsanitize=thread")

    def test_valgrind(self):
        self.check("gcc", runner=("valgrind", "-q", "--error-exitcode=1",
                                  "--max-stackframe=160000"))

    @needs_nvcc
    def test_narrow_floats_give_what_the_toolkit_s_host_functions_do(self):
        self.write("theirs.cpp", f'#include "{HERE}/narrow.cu"')
        self.command(NVCC, "-O1", "-cudart=none", "theirs.cpp", "-o", "theirs")
        self.compile("--no-cuda", "-O1", HERE / "narrow.cu")
        self.assertEqual(self.load("narrow.o")("narrow_module").run("digests", 1, 256),
                         list(map(int, self.command("./theirs").split())))


if __name__ == "__main__":
    unittest.main(verbosity=2)

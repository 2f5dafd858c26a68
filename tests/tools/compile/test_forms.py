"""Which kernels a module has, under which names, and that a CPU form is right or absent."""

import os
import re
import sys
import unittest

from tool import CC, NVCC, SOURCE, InFolder, long_form, needs_nvcc

sys.path.insert(0, str(SOURCE / "src/compile"))
from declarations import read_declarations, with_members  # noqa: E402
from lockstep import lockstep_loads  # noqa: E402
from tokens import Source  # noqa: E402

QUICK = ("--no-cuda", "-O0")
WITH_CUDA = ("--nvcc", NVCC, "-arch=compute_80", "-O0")

NAMES = """
enum class Mode { Slow, Fast = 4 };
__device__ int seven() { return 7; }
__global__ void plain(int *out) { *out = 1; }
static __global__ void __launch_bounds__(64) local(int *out) { *out = 2; }
namespace { __global__ void hidden(int *out) { *out = 3; } }
namespace a::b {
typedef float real;
__global__ void twin(int *out) { *out = 4; }
__global__ void twin(real *out = nullptr) { *(int *)out = 5; }
}
template <class T, unsigned N> __global__ void sized(T *out) { *(int *)out = sizeof(T) * N; }
template __global__ void sized<short, 5>(short *);
template <> __global__ void sized<char, 1>(char *out) { *(int *)out = 11; }
template <Mode mode, int (*f)()> __global__ void chosen(int *out) { *out = (int)mode * f(); }
template <class T> __global__ void deduced(T *out) { *out = 12; }
extern "C" __global__ void in_c(int *out) { *out = 13; }
void launch(int *out)
{
    local<<<1, 1>>>(out), hidden<<<1, 1>>>(out), deduced<<<1, 1>>>(out);
    sized<int, 2 + 1><<<1, 1>>>(out), chosen<Mode::Fast, seven><<<1, 1>>>(out);
}
"""
NAMED = {"in_c": 13, "plain": 1, "local": 2, "hidden": 3, "a::b::twin(int*)": 4,
         "a::b::twin(float*)": 5, "sized<short, 5>": 10, "sized<char, 1>": 11, "sized<int, 3>": 12,
         "chosen<Mode::Fast, seven>": 28}

# A kernel's name says whether it has a form. Each that has one writes 7.
MIXED = """
#include <cooperative_groups.h>
#include <cublas_v2.h>
#include <iostream>
#include <map>
#include <mma.h>
#include <string>
using namespace nvcuda;
__device__ int pick(double) { return 7; }
__device__ int pick(int x) { asm("mov.u32 %0, %%smid;" : "=r"(x)); return x; }
template <class T> struct Traits { static __device__ int get() { return 7; } };
template <> struct Traits<char> { static __device__ int get() { return pick(1); } };
struct Both {
    int x, y;
    __device__ Both() : x{3}, y(4) {}
    __device__ int sum() const;
    __device__ int odd() const;
    __device__ int operator()(int) const;
    void free() { cudaFreeAsync(this, 0); }
    void upload(cudaStream_t on) { cudaMemsetAsync(this, 0, 8, on); throw std::string("no"); }
};
__device__ int Both::sum() const { return x + y; }
__device__ int Both::odd() const { return __fadd_rz(x, y); }
__device__ int Both::operator()(int z) const { asm("brev.b32 %0, %0;" : "+r"(z)); return z; }
__device__ int (*table[])(int) = {pick};
std::map<std::string, int> count = {{"a", 1}};
static cudaStream_t queue;
void offset(int *out);
__global__ void yes_overload(int *out) { int count = pick(0.5), offset = 0; *out = count + offset; }
__global__ void no_overload(int *out) { *out = pick(1); }
__global__ void yes_general(int *out) { __syncthreads(); *out = Traits<int>::get(); }
__global__ void yes_heap(int *out) { int *volatile p = (int *)malloc(4); free(p); *out = 7; }
__global__ void no_operator(int *out) { *out = Both()(1); }
__global__ void no_special(int *out) { *out = Traits<char>::get(); }
__global__ void yes_member(int *out) { asm volatile("" ::: "memory"); *out = Both().sum(); }
__global__ void no_member(int *out) { *out = Both().odd(); }
__global__ void no_pointer(int *out) { *out = table[*out](1); }
__global__ void no_texture(int *out, cudaTextureObject_t t) { *out = tex1Dfetch<int>(t, 0); }
__global__ void no_tensor(int *out) { wmma::fragment<wmma::accumulator, 16, 16, 16, float> c; }
__global__ void no_grid(int *out) { cooperative_groups::this_grid().sync(); }
__global__ void no_new(int *out) { *(int **)out = new int; }
__global__ void no_frame(int *out) { volatile int x[40000]; x[*out] = 1; }
void offset(int *out) { yes_member<<<1, 1, 0, queue>>>(out); std::cout << count.size(); }
"""
LACKING = {"no_overload": r"inline PTX \(k.cu:10\)", "no_special": "inline PTX",
           "no_member": "rounds", "no_pointer": "inline PTX", "no_texture": "texture",
           "no_tensor": "tensor cores", "no_grid": "whole grid", "no_new": "new or delete",
           "no_frame": "128 KiB", "no_operator": "inline PTX"}

SIDES = """
#pragma once
#ifdef __CUDA_ARCH__ /* a comment
                        of two lines */
#define SEVEN(x) asm("mov.u32 %0, 7;" : "=r"(x))
#else
#define SEVEN(x) x = abs(-7)
#endif
__host__ __device__ inline void meet()
{
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
}
__host__ __device__ inline int me()
{
#if defined(__CUDA_ARCH__)
    return threadIdx.x;
#else
    return rand();
#endif
}
"""
ARCH = """
#include "sub/sides.h"
#include "sub/sides.h"
__global__ void reversed(int *out)
{
    __shared__ int row[64];
    int more;
    SEVEN(more);
    row[me()] = me() + more;
    meet();
#if __CUDA_ARCH__ >= 800 && CUDART_VERSION >= 9000 && __CUDACC_VER_MAJOR__ > 8 && defined(__NVCC__)
    out[me()] = row[63 - me()] + 1000 * __LINE__;
#endif
}
__global__ void no_else(int *out)
{
#ifdef __CUDA_ARCH__
    asm("mov.u32 %0, 7;" : "=r"(*out));
#endif
}
__device__ int stub(int x)
{
#ifndef __CUDA_ARCH__
    return 0;
#else
    asm("brev.b32 %0, %0;" : "+r"(x));
    return x;
#endif
}
__global__ void no_stub(int *out) { *out = stub(1); }
__global__ void no_one_thread(int *out)
{
#ifdef __CUDA_ARCH__
    asm("red.global.add.u32 [%0], 1;" :: "l"(out));
#else
    *out += 1;
#endif
}
"""
FIND_NEWER = """
import sys
from ctypes import CDLL, byref, c_void_p
cu = CDLL(sys.argv[1] + "/tests/standin/lib/libcuda.so.1")
context, module = c_void_p(), c_void_p()
print(cu.cuInit(0), cu.cuDevicePrimaryCtxRetain(byref(context), 0), cu.cuCtxPushCurrent_v2(context),
      cu.cuModuleLoadData(byref(module), open("image", "rb").read()),
      cu.cuModuleGetFunction(byref(c_void_p()), module, b"newer"))
"""


class Compiled(InFolder):
    def module(self, text, *arguments):
        self.write("k.cu", text)
        self.said = self.compile(*arguments, "k.cu")
        return self.load("k.o")("k_module")


class Names(Compiled):
    def test_without_nvcc_those_that_are_written_out(self):
        module = self.module(NAMES, *QUICK, "--max-shared", "sized=65536")
        self.assertEqual(module.results(), NAMED)
        self.assertEqual(list(module.results())[:4], list(NAMED)[:4])
        self.assertEqual({name for name, each in module.by_name().items() if each.max_shared_bytes},
                         {name for name in NAMED if "sized" in name})
        self.assertEqual(module.signature("local").max_threads, 64)
        self.assertRegex(self.said, r'^k.cu:16: note: "deduced" is not in the module.*\n$')

    @needs_nvcc
    def test_with_it_all_that_are_in_the_image(self):
        module = self.module(NAMES, *WITH_CUDA)
        self.assertEqual((module.results(), self.said), ({**NAMED, "deduced<int>": 12}, ""))
        self.assertEqual(module.signature("local").max_threads, 64)
        self.assertEqual({each.origin[0].cuda_symbol if each.origin else each.name
                          for each in module.by_name().values()},
                         set(re.findall(rb"\.entry (\w+)", module.image())))


class RightOrAbsent(Compiled):
    def check_mixed(self, *arguments):
        module = self.module(MIXED, *arguments)
        self.assertEqual(module.results(), dict.fromkeys(re.findall(r"void (yes_\w+)", MIXED), 7))
        self.assertEqual(module.lacks().keys(), LACKING.keys())
        for name, words in LACKING.items():
            self.assertRegex(module.lacks()[name], words)
            self.assertIn(f'note: "{name}" has no CPU form: {module.lacks()[name]}\n', self.said)
        self.assertEqual(module.signature("no_texture").param_count, 2)

    def test_only_the_kernels_that_reach_what_the_cpu_lacks_lose_their_forms(self):
        self.check_mixed(*QUICK)

    @long_form
    @needs_nvcc
    def test_the_same_with_the_toolkit_s_headers_and_with_clang(self):
        self.check_mixed(*WITH_CUDA, "-O2", "-w", "-Xnvcc=-w")
        self.check_mixed(*WITH_CUDA, "--cxx", "clang", "-Xnvcc=-w")

    def test_macros_are_a_gpu_s_and_only_real_code_stands_in_for_inline_ptx(self):
        self.write("sub/sides.h", SIDES)
        module = self.module(ARCH, *QUICK)
        self.assertEqual(module.run("reversed", 64), [12070 - i for i in range(64)])
        self.assertEqual(list(module.lacks()), ["no_else", "no_stub", "no_one_thread"])
        self.assertIn("(k.cu:18)", module.lacks()["no_else"])

    @needs_nvcc
    def test_each_architecture_gets_its_own_code_and_the_cpu_the_newest_one_s(self):
        module = self.module("""
            #include <cuComplex.h>
            __global__ void version(int *out)
            { *out = cuCabsf(make_cuComplex(3, 4)) * CUDART_VERSION + ONLY_NVCC; }
            __global__ void rare(int *out) { *out = erfinvf(*out); }
            #if __CUDA_ARCH__ >= 800
            extern "C" __global__ void newer(int *out) { *out = __CUDA_ARCH__; }
            #endif""", "--nvcc", NVCC, "-O0", "-arch=compute_75,compute_80",
                             "-Xnvcc=-DONLY_NVCC=1")
        major, minor = re.search(r"release (\d+)\.(\d+)", self.command(NVCC, "-V")).groups()
        self.assertEqual(module.results(),
                         {"newer": 800, "version": 5 * (1000 * int(major) + 10 * int(minor)) + 1})
        self.assertIn("erfinvf", module.lacks()["rare"])
        self.assertTrue(module.by_name()["newer"].origin, "it may be missing on an older GPU")
        self.write("image", module.image())
        for capability, status in ((75, "500"), (86, "0")):
            said = self.command(sys.executable, "-c", FIND_NEWER, os.environ["top_builddir"],
                                EVGPU_STANDIN=f"capability={capability}")
            self.assertEqual(said.split(), ["0"] * 4 + [status])

    @long_form
    @needs_nvcc
    def test_a_declaration_that_fails_does_not_leave_its_calls_to_another(self):
        module = self.module("""
            #include <cub/cub.cuh>
            #include <cuda/std/cstdint>
            __device__ int which(double) { return 1; }
            __device__ int which(cuda::std::int32_t) { return 2; }
            template <class T> struct Size { static constexpr int value = 1; };
            template <> struct Size<cuda::std::int32_t> { static constexpr int value = 2; };
            __global__ void overload(int *out) { *out = which(1); }
            constexpr int size = Size<int>::value;
            __global__ void special(int *out) { *out = size; }
            struct Outer { int a; union { cuda::std::int64_t b; }; };
            __global__ void layout(int *out) { *out = sizeof(Outer); }
            __global__ void other(int *out) { *out = CUB_VERSION > 0; }""", *WITH_CUDA)
        self.assertEqual(module.results(), {"other": 1})
        self.assertIn("libcu++", module.lacks()["overload"])

    @long_form
    @needs_nvcc
    def test_a_file_that_only_nvcc_can_read(self):
        module = self.module("#ifdef __EVGPU_CPU__\n#error not here\n#endif\n"
                             "__global__ void k(int *) {}", *WITH_CUDA)
        self.assertIn("not here", module.lacks()["k"])

    def test_code_that_counts_on_lockstep_is_told_from_code_that_does_not(self):
        def counts_on_it(body, before=""):
            source = Source(f'# 1 "a.cu"\n{before} __global__ void k(int *g, volatile int *p) {{'
                            f"__shared__ int s[64]; int t = threadIdx.x; {body} }}", ())
            return any(lockstep_loads(source, list(with_members(read_declarations(source)))))

        sync = "Site{}.syncwarp();"
        for body in ("volatile int *v = s; v[t] += v[t + 2]; v[t] += v[t + 1];",
                     "volatile int *u = s, *v = s; for (int d = 16; d; d--) v[t] += v[t + d];",
                     "volatile __shared__ int v[32]; v[t] = t; g[t] = v[31 - t];",
                     "((volatile int *)s)[t] = t; g[t] = ((volatile int *)s)[t ^ 1];",
                     "auto v = reinterpret_cast<volatile int *>(s); v[t] = t; g[t] = v[0];",
                     "volatile __shared__ int one; if (t == 31) one = 5; g[t] = one;",
                     "if (t % 32 == 31) p[w] = t; g[t] = p[w];",
                     f"while (n--) {{ if (t) p[t] += p[t - 1]; {sync} }}",
                     "s[t] += s[t + 2]; __threadfence_block(); s[t] += s[t + 1];",
                     "for (int d = 16; d; d >>= 1) if (t < d) s[t] = max(s[t], s[t + d]);"):
            self.assertTrue(counts_on_it(body), body)
        for before in ("__device__ void step(volatile int *v, int t, int d) { v[t] += v[t + d]; }",
                       "typedef volatile int V; __device__ int f(V *v) { v[1] = 0; return v[t]; }"):
            self.assertTrue(counts_on_it("", before), before)
        for body in (f"for (int d = 16; d; d /= 2) {{ if (t < d) p[t] += p[t + d]; {sync} }}",
                     f"p[t] = 1; {sync} int x = p[t - 1]; {sync} p[t] = x;",
                     "p[t] = 1; meet(); g[t] = p[0];",
                     "p[t] = 1; if (t == 3) p[t] += 2; g[t] = p[t];",
                     "p[blockIdx.x] = 1; __threadfence(); g[t] = p[t];",
                     "volatile int own[4]; own[t] = 1; g[t] = own[0];",
                     "while (!*p) continue; g[t] = p[1];",
                     "for (int k = 1; k < 4; k++) s[t] += s[t + k];",
                     "for (int d = 4; d; d /= 2) for (int i = 0; i < d; i++) g[i] += g[i + d];"):
            self.assertFalse(counts_on_it(body, f"__device__ void meet() {{ {sync} }}"), body)


class Arithmetic(Compiled):
    def test_a_division_by_zero_goes_on(self):
        module = self.module("""
            template <class T> __device__ int odd(volatile T least, int *in)
            {
                T zero = in[0], less = in[0] - 1, five = in[0] + 5;
                volatile T unspecified = five / zero + five % zero + 1 / T(in[1] * 0);
                return T(least / less) == (less < 0 ? least : 0) && five / T(in[0] + 2) == 2;
            }
            __global__ void k(int *out)
            {
                out[2] = odd<int>(INT_MIN, out) + odd<unsigned>(0, out) + odd<long>(LONG_MIN, out) +
                         odd<unsigned char>(0, out) + odd<unsigned short>(0, out) +
                         odd<unsigned __int128>(0, out) + (1.0F / out[0] > 1e38);
            }""", "--no-cuda", "-w")
        self.assertEqual(module.run("k", 1)[2], 7)

    def test_narrow_floats_round_once(self):
        cases = {"__hadd(-7, 2)": -3, "__uhadd(~0U, ~0U - 2)": -2,
                 "__half2int_rn(half(2.5)) + __half2int_ru(half(0.25))": 3,
                 "__half2int_rz(__float2half_rz(1e9))": 65504,
                 "__half2int_rn(hexp2(half(5)) * half(0.5))": 16,
                 "(int)__float2bfloat16(257) + (int)__float2bfloat16(259)": 256 + 260,
                 "(int)__hfma(B(7), B(37), B(-0x1p-100))": 258,  # and not 259, rounded to 260
                 "(long long)__ll2bfloat16_rn((257LL << 53) + 1) >> 53": 258,
                 "(int)B(half(3)) + __hisnan(hsqrt(B(-1)))": 4,
                 "(atomicAdd((half2 *)out, half2(1, 2)), atomicAdd((half *)out, 1), *out)":
                 0x40004000}
        module = self.module("#include <cuda_bf16.h>\ntypedef nv_bfloat16 B;\n" + "".join(
            f"__global__ void k{number}(int *out) {{ *out = {case}; }}\n"
            for number, case in enumerate(cases)), *QUICK)
        self.assertEqual(dict(zip(cases, module.results().values())), cases)


class Protection(Compiled):
    def test_an_object_keeps_the_program_s_on_unless_asked(self):
        machine = self.command(*CC, "-dumpmachine").split("-")[0]
        known = {"x86_64": ("IBT, SHSTK", "-fcf-protection=none"),
                 "aarch64": ("BTI, PAC", "-mbranch-protection=none")}
        if machine not in known:
            self.skipTest(f"{machine} has no such protection")
        marks, off = known[machine]
        self.write("k.cu", "__global__ void k() { __syncthreads(); }")
        self.compile(*QUICK, "k.cu")
        self.assertIn(marks, self.command("readelf", "-n", "k.o"))
        self.compile(*QUICK, off, "k.cu")
        self.assertNotIn(marks, self.command("readelf", "-n", "k.o"))


if __name__ == "__main__":
    unittest.main(verbosity=2)

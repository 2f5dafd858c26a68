dnl The checks behind configure.ac. None of them touches the global LIBS, so that nothing is
dnl linked into libevgpu by accident.

dnl EVGPU_OPTIONAL(NAME, pkg-config choices, Debian package)
dnl Sets NAME_CFLAGS, NAME_LIBS and HAVE_NAME (for make and in config.h) from the first choice found.
AC_DEFUN([EVGPU_OPTIONAL], [
    have_$1=no
    m4_foreach([evgpu_choice], [$2], [
        AS_IF([test "$have_$1" = no], [PKG_CHECK_MODULES([$1], evgpu_choice, [have_$1=yes], [:])])
    ])
    AS_IF([test "$have_$1" = yes], [
        AC_DEFINE([HAVE_$1], [1], [Define if $3 is installed.])
        dnl Warnings in other people's headers are not ours to mend.
        $1_CFLAGS=$(echo " $$1_CFLAGS" | sed 's/ -I/ -isystem /g')
    ], [have_$1="no (needs $3)"])
    AM_CONDITIONAL([HAVE_$1], [test "$have_$1" = yes])
])

dnl --enable-werror, --enable-sanitizer and --enable-coverage
AC_DEFUN([EVGPU_CHECKED_BUILDS], [
    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
    WARN_CFLAGS="-Wall -Wextra -Wconversion -Wstrict-prototypes"
    AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
    AC_SUBST([WARN_CFLAGS])

    AC_ARG_ENABLE([sanitizer],
        [AS_HELP_STRING([--enable-sanitizer=address|thread],
            [build with a sanitizer; address includes leak and undefined])],
        [], [enable_sanitizer=no])
    AS_CASE([$enable_sanitizer],
        [no], [checked_flags=],
        [address], [checked_flags="-fsanitize=address,undefined -fno-sanitize-recover=all"],
        [thread], [checked_flags="-fsanitize=thread"],
        [AC_MSG_ERROR([--enable-sanitizer takes address or thread, not "$enable_sanitizer"])])
    SANITIZER=
    AS_IF([test "$enable_sanitizer" != no], [
        SANITIZER=$enable_sanitizer
        checked_flags="$checked_flags -fno-omit-frame-pointer"
        dnl Not in config.h, so that it holds in every header whatever the order of includes.
        CPPFLAGS="$CPPFLAGS -DEVG_CHECKED=1"
    ])
    AC_SUBST([SANITIZER])
    AM_CONDITIONAL([SANITIZER_ANY], [test -n "$SANITIZER"])
    AM_CONDITIONAL([SANITIZER_ADDRESS], [test "$SANITIZER" = address])
    AM_CONDITIONAL([SANITIZER_THREAD], [test "$SANITIZER" = thread])

    AC_ARG_ENABLE([coverage],
        [AS_HELP_STRING([--enable-coverage], [count the branches taken, for gcov])],
        [], [enable_coverage=no])
    AS_IF([test "$enable_coverage" = yes],
        [checked_flags="$checked_flags --coverage -fprofile-update=atomic"])
    AM_CONDITIONAL([COVERAGE], [test "$enable_coverage" = yes])

    AS_IF([test -n "$checked_flags"], [
        CFLAGS="$CFLAGS $checked_flags"
        CXXFLAGS="$CXXFLAGS $checked_flags"
        AC_LINK_IFELSE([AC_LANG_PROGRAM()], [],
            [AC_MSG_ERROR([$CC cannot link with $checked_flags: is its runtime installed?])])
    ])
])

dnl The fuzzers are built by clang, whichever compiler builds the rest.
AC_DEFUN([EVGPU_LIBFUZZER], [
    AC_ARG_VAR([CLANG], [clang, for the fuzzers])
    AC_CHECK_PROG([CLANG], [clang], [clang], [false])
    AS_IF([test -n "$checked_flags"], [have_libfuzzer="not in a checked build"],
        [echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
            $CLANG -fsanitize=fuzzer -x c - -o conftest 2>&AS_MESSAGE_LOG_FD], [have_libfuzzer=yes],
        [have_libfuzzer="no (needs clang and libclang-rt-dev)"])
    AM_CONDITIONAL([HAVE_LIBFUZZER], [test "$have_libfuzzer" = yes])
])

dnl The library needs two headers to build (HAVE_CUDA_HEADERS) and the driver to run. Kernels, and
dnl so the programs and tests that use CUDA, also need nvcc (HAVE_CUDA).
AC_DEFUN([EVGPU_CUDA], [
    AC_ARG_WITH([cuda],
        [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
            [require CUDA's headers, 12.0 or later (default: use them if they are found)])],
        [], [with_cuda=auto])
    AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc])
    AC_ARG_VAR([CUDA_ARCHS], [architectures that kernels are compiled for, oldest first
        (default: "75 80 90"); newer GPUs use the PTX of the first])

    have_cuda_headers=no have_cuda=no have_cublas="no (needs the CUDA toolkit)"
    NVCC= CUDA_CPPFLAGS= CUDA_LIBDIR= cuda_guessed=no
    AS_CASE([$with_cuda],
        [no], [],
        [yes|auto], [
            cuda_root=${CUDA_HOME:-$CUDA_PATH}
            AS_IF([test -z "$cuda_root"], [
                cuda_guessed=yes
                nvcc_path=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
                cuda_root=$(dirname "$(dirname "$nvcc_path")")
                test -f "$cuda_root/include/cuda.h" ||
                    cuda_root=$(dirname "$(dirname "$(readlink -m "$nvcc_path")")")
            ])],
        [cuda_root=$with_cuda])

    AS_IF([test "$with_cuda" != no], [
        AC_MSG_CHECKING([for CUDA's headers])
        cuda_place=$cuda_root
        AS_IF([test -f "$cuda_root/include/cuda.h"],
            [test "$cuda_root" = /usr || CUDA_CPPFLAGS="-isystem $cuda_root/include"],
            [test "$cuda_guessed" = yes], [cuda_place="the compiler's own folders"],
            [cuda_place=])
        saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
        AS_IF([test -n "$cuda_place"], [AC_COMPILE_IFELSE([AC_LANG_PROGRAM(
            [[#include <cudaTypedefs.h>]], [[_Static_assert(CUDA_VERSION >= 12000, "too old");]])],
            [have_cuda_headers=yes])])
        CPPFLAGS=$saved_CPPFLAGS
        AC_MSG_RESULT([$have_cuda_headers])
    ])

    AS_IF([test "$have_cuda_headers" = yes && test -x "$cuda_root/bin/nvcc"], [
        have_cuda=yes
        AC_DEFINE([HAVE_CUDA], [1], [Define if there are both the CUDA back end and nvcc.])
        cuda_summary="yes ($cuda_root)"
        NVCC=$cuda_root/bin/nvcc
        have_cublas="no (needs cuBLAS)"
        for dir in lib64 lib "lib/$host_cpu-linux-gnu"; do
            test -f "$cuda_root/$dir/libcudart.so" && CUDA_LIBDIR=$cuda_root/$dir && break
        done
        test -f "$CUDA_LIBDIR/libcublas.so" && test -f "$cuda_root/include/cublas_v2.h" &&
            have_cublas=yes
        AS_IF([test "$have_cublas" = yes], [
            AC_DEFINE([HAVE_CUBLAS], [1], [Define if the CUDA toolkit has cuBLAS.])
            CUBLAS_SONAME=libcublas.so.$(sed -n 's/^.define CUBLAS_VER_MAJOR  *//p' \
                "$cuda_root/include/cublas_api.h")
        ])

        : "${CUDA_ARCHS:=75 80 90}"
        oldest=${CUDA_ARCHS%% *}
        NVCC_ARCH_FLAGS="-arch=compute_$oldest -code=compute_$oldest"
        dnl A checked build is about host code, and gets by with PTX alone.
        AS_IF([test -z "$checked_flags"], [
            for arch in $CUDA_ARCHS; do NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS,sm_$arch"; done
        ])
    ], [test "$have_cuda_headers" = yes], [
        cuda_summary="yes (headers in $cuda_place; with no nvcc, the programs get no CUDA kernels)"
    ], [
        CUDA_CPPFLAGS=
        why="no CUDA toolkit in $cuda_root; it takes cuda.h and cudaTypedefs.h of 12.0 or later"
        AS_CASE([$with_cuda],
            [no], [cuda_summary="no (--without-cuda)"],
            [auto], [cuda_summary="no ($why)"],
            [AC_MSG_ERROR([--with-cuda was given, but there is $why])])
    ])
    AC_SUBST([NVCC])
    AC_SUBST([NVCC_ARCH_FLAGS])
    AC_SUBST([CUDA_CPPFLAGS])
    AC_SUBST([CUDA_LIBDIR])
    AC_SUBST([CUBLAS_SONAME])
    AM_CONDITIONAL([HAVE_CUDA_HEADERS], [test "$have_cuda_headers" = yes])
    AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])
    AM_CONDITIONAL([HAVE_CUBLAS], [test "$have_cublas" = yes])
])

dnl NVTX is only headers, which come with the CUDA toolkit or by themselves.
AC_DEFUN([EVGPU_NVTX], [
    have_nvtx="no (needs nvtx3/nvToolsExt.h)"
    saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    AC_CHECK_HEADER([nvtx3/nvToolsExt.h], [
        have_nvtx=yes
        AC_DEFINE([HAVE_NVTX], [1], [Define to show chains to profilers as NVTX ranges.])
    ])
    CPPFLAGS=$saved_CPPFLAGS
    AM_CONDITIONAL([HAVE_NVTX], [test "$have_nvtx" = yes])
])

dnl The library needs only the headers. OPENCL_LIBS is for programs that call OpenCL themselves.
AC_DEFUN([EVGPU_OPENCL], [
    AC_ARG_WITH([opencl],
        [AS_HELP_STRING([--with-opencl],
            [require the OpenCL headers (default: use them if they are found)])],
        [], [with_opencl=auto])
    AC_ARG_VAR([OPENCL_CPPFLAGS], [where to find CL/cl.h])

    have_opencl=no OPENCL_LIBS=
    AS_IF([test "$with_opencl" != no], [
        saved_CPPFLAGS=$CPPFLAGS
        CPPFLAGS="$CPPFLAGS $OPENCL_CPPFLAGS -DCL_TARGET_OPENCL_VERSION=120"
        AC_CHECK_HEADER([CL/cl.h], [have_opencl=yes])
        CPPFLAGS=$saved_CPPFLAGS
    ])
    AS_IF([test "$have_opencl" = yes], [
        AC_DEFINE([HAVE_OPENCL], [1], [Define to build the OpenCL back end.])
        opencl_summary=yes
        AC_CHECK_LIB([OpenCL], [clGetPlatformIDs], [
            OPENCL_LIBS=-lOpenCL
            AC_DEFINE([HAVE_LIBOPENCL], [1], [Define if programs can link the OpenCL loader.])
        ])
    ], [
        AS_CASE([$with_opencl],
            [no], [opencl_summary="no (--without-opencl)"],
            [auto], [opencl_summary="no (needs ocl-icd-opencl-dev)"],
            [AC_MSG_ERROR([--with-opencl was given, but CL/cl.h was not found])])
    ])
    AC_SUBST([OPENCL_LIBS])
    AM_CONDITIONAL([HAVE_OPENCL], [test "$have_opencl" = yes])
    AM_CONDITIONAL([HAVE_LIBOPENCL], [test -n "$OPENCL_LIBS"])
])

dnl For libevgpu-ucx alone.
AC_DEFUN([EVGPU_UCX], [
    AC_ARG_WITH([ucx],
        [AS_HELP_STRING([--with-ucx],
            [require UCX and libsodium, for peers (default: use them if they are found)])],
        [], [with_ucx=auto])
    AS_IF([test "$with_ucx" != no],
        [EVGPU_OPTIONAL([UCX], [ucx >= 1.13 libsodium], [libucx-dev and libsodium-dev])],
        [have_UCX="no (--without-ucx)"])
    AS_IF([test "$with_ucx" = yes && test "$have_UCX" != yes],
        [AC_MSG_ERROR([--with-ucx was given, but UCX 1.13 or later, or libsodium, was not found])])
    AM_CONDITIONAL([HAVE_UCX], [test "$have_UCX" = yes])
])

dnl The library refers to jemalloc weakly, so it is programs that link it, and --as-needed must
dnl not drop it. A sanitizer brings its own malloc.
AC_DEFUN([EVGPU_JEMALLOC], [
    JEMALLOC_LIBS= jemalloc_summary="no (needs libjemalloc-dev)"
    AC_CHECK_HEADERS([jemalloc/jemalloc.h], [
        AS_IF([test -n "$SANITIZER"], [jemalloc_summary="not linked under a sanitizer"], [
            AC_CHECK_LIB([jemalloc], [mallocx], [
                JEMALLOC_LIBS="-Wl,--push-state,--no-as-needed,-ljemalloc,--pop-state"
                jemalloc_summary=yes
            ])
        ])
    ])
    AC_SUBST([JEMALLOC_LIBS])
    AM_CONDITIONAL([HAVE_JEMALLOC], [test -n "$JEMALLOC_LIBS"])
])

dnl Whether to build the Python package for the tests and the GPU kit. pip does not use this.
AC_DEFUN([EVGPU_PYTHON_PACKAGE], [
    have_package="no (needs python3-dev, 3.11 or later)" PYTHON_CPPFLAGS=
    AS_IF([test -n "$PYTHON" && "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))'], [
        python_headers=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')
        AS_IF([test "$enable_shared" != yes], [have_package="no (--disable-shared)"],
            [test -f "$python_headers/Python.h"],
            [have_package=yes PYTHON_CPPFLAGS="-isystem $python_headers"])
    ])
    AC_SUBST([PYTHON_CPPFLAGS])
    AM_CONDITIONAL([HAVE_PYTHON_PACKAGE], [test "$have_package" = yes])
])

AC_PREREQ([2.69])
AC_INIT([evgpu], [0.3.0])
AC_CONFIG_SRCDIR([include/evgpu/evgpu.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AM_EXTRA_RECURSIVE_TARGETS([list-tests])

AC_PROG_CC
AC_PROG_CXX
AC_PROG_AWK
AM_PROG_AR
dnl So that the static library can go into a plug-in too.
LT_INIT([pic-only])
AM_CONDITIONAL([SHARED_LIBRARY], [test "$enable_shared" = yes])
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg-config must be installed before autogen.sh runs])])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

CPPFLAGS="-D_GNU_SOURCE $CPPFLAGS"
CFLAGS="-std=gnu11 -pthread $CFLAGS"

dnl ---- What the library needs ----

PKG_CHECK_MODULES([LIBEVENT], [libevent_core >= 2.1], [],
    [AC_MSG_ERROR([libevent 2.1 or later was not found (Debian and Ubuntu: libevent-dev)])])

AC_CHECK_FUNC([dlopen], [DL_LIBS=],
    [AC_CHECK_LIB([dl], [dlopen], [DL_LIBS=-ldl], [AC_MSG_ERROR([dlopen() was not found])])])
AC_SUBST([DL_LIBS])

EVGPU_CHECKED_BUILDS
EVGPU_CUDA
EVGPU_NVTX
EVGPU_OPENCL
EVGPU_JEMALLOC
EVGPU_UCX

dnl ---- What only the examples, the benchmark and the tests need ----

EVGPU_OPTIONAL([LIBEVENT_HTTP], [libevent_extra libevent_core], [libevent-dev])
EVGPU_OPTIONAL([LIBEVENT_PTHREADS], [libevent_pthreads libevent_core], [libevent-dev])
EVGPU_OPTIONAL([LIBJPEG], [libjpeg], [libjpeg-dev])
EVGPU_OPTIONAL([LIBEXIF], [libexif], [libexif-dev])
EVGPU_OPTIONAL([LCMS], [lcms2], [liblcms2-dev])
EVGPU_OPTIONAL([LIBUV], [libuv], [libuv1-dev])
EVGPU_OPTIONAL([STARPU], [starpu-1.4, starpu-1.3], [libstarpu-dev])
EVGPU_OPTIONAL([JANSSON], [jansson], [libjansson-dev])
EVGPU_OPTIONAL([UTF8PROC], [libutf8proc], [libutf8proc-dev])
EVGPU_OPTIONAL([PCRE2], [libpcre2-8], [libpcre2-dev])
EVGPU_OPTIONAL([CRITERION], [criterion], [libcriterion-dev])
EVGPU_LIBFUZZER

dnl The servers load oneDNN when they open the CPU device, so only its header is needed here.
AC_CHECK_HEADER([dnnl.h],
    [have_dnnl=yes; AC_DEFINE([HAVE_DNNL], [1], [Define if libdnnl-dev is installed.])],
    [have_dnnl="no (needs libdnnl-dev)"])

AS_IF([test "$have_LIBEVENT_HTTP$have_LIBJPEG$have_LIBEXIF$have_LCMS" = yesyesyesyes],
    [have_server=yes], [have_server="no (needs libjpeg, libexif and lcms2)"])
AM_CONDITIONAL([HAVE_THUMBNAIL_SERVER], [test "$have_server" = yes])
AM_CONDITIONAL([HAVE_BENCH], [test "$have_LIBEVENT_HTTP$have_JANSSON" = yesyes])

AS_IF([test "$have_LIBEVENT_HTTP$have_JANSSON$have_UTF8PROC$have_dnnl" = yesyesyesyes],
    [have_embedding=yes], [have_embedding="no (needs Jansson, utf8proc and oneDNN)"])
AM_CONDITIONAL([HAVE_EMBEDDING_SERVER], [test "$have_embedding" = yes])
AS_IF([test "$have_LIBEVENT_HTTP$have_JANSSON$have_PCRE2$have_dnnl" = yesyesyesyes],
    [have_chat=yes], [have_chat="no (needs Jansson, PCRE2 and oneDNN)"])
AM_CONDITIONAL([HAVE_CHAT_SERVER], [test "$have_chat" = yes])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

AC_ARG_VAR([PYTHON], [Python 3, for evgpu-compile, the tests and the Python package])
dnl The system's comes first, because that is the one that the system's packages extend.
AC_PATH_PROG([PYTHON], [python3], [], [/usr/bin$PATH_SEPARATOR$PATH])
AM_CONDITIONAL([HAVE_PYTHON], [test -n "$PYTHON"])
AM_CONDITIONAL([HAVE_PYTHON_PIL], [test -n "$PYTHON" && "$PYTHON" -c 'import PIL' 2>/dev/null])
have_tappy="no (needs python3-tap), so a file of Python tests counts as one"
"$PYTHON" -c 'import tap.runner' 2>/dev/null && have_tappy=yes
AM_CONDITIONAL([HAVE_TAPPY], [test "$have_tappy" = yes])
EVGPU_PYTHON_PACKAGE

dnl All but the library has kernels, which evgpu-compile builds with the C compiler's C++ side.
have_compile="no (needs python3 and g++), so only the library is built"
AS_IF([test -n "$PYTHON" && echo '@%:@include <type_traits>' |
    $CC -x c++ -std=c++17 -fsyntax-only - 2>&AS_MESSAGE_LOG_FD], [have_compile=yes])
AM_CONDITIONAL([HAVE_COMPILE], [test "$have_compile" = yes])

dnl For the example and the tests of <evgpu/evgpu.hpp>, which is installed in any case.
have_cxx20="no (needs C++20 coroutines)"
AS_IF([printf '@%:@include <%s>\n' coroutine stop_token |
    $CXX -std=c++20 -x c++ -E - >/dev/null 2>&AS_MESSAGE_LOG_FD], [have_cxx20=yes])
AM_CONDITIONAL([HAVE_CXX20], [test "$have_cxx20" = yes])
AC_CHECK_HEADER([asio/version.hpp], [have_asio=yes], [have_asio="no (needs libasio-dev)"], [ ])
AM_CONDITIONAL([HAVE_CXX_TESTS], [test "$have_cxx20$have_asio$have_CRITERION" = yesyesyes])

AC_CONFIG_FILES([
    Makefile
    evgpu.pc
    evgpu-jemalloc.pc
    cmake/evgpu-config-version.cmake
    man/Makefile
    src/Makefile
    src/compile/Makefile
    src/ucx/evgpu-ucx.pc
    bench/Makefile
    bench/emulator/Makefile
    bench/kit/Makefile
    bench/python/Makefile
    bindings/python/Makefile
    examples/Makefile
    examples/chat-server/Makefile
    examples/cublas/Makefile
    examples/cxx/Makefile
    examples/embedding-server/Makefile
    examples/hello/Makefile
    examples/loops/Makefile
    examples/model/Makefile
    examples/pipeline/Makefile
    examples/server/Makefile
    examples/thumbnail-server/Makefile
    tests/Makefile
    tests/examples/Makefile
    tests/examples/chat/Makefile
    tests/examples/embedding/Makefile
    tests/examples/programs/Makefile
    tests/examples/server/Makefile
    tests/fuzz/Makefile
    tests/library/Makefile
    tests/library/abi/Makefile
    tests/library/cuda/Makefile
    tests/library/cxx/Makefile
    tests/library/faults/Makefile
    tests/library/memory/Makefile
    tests/library/model/Makefile
    tests/library/mutants/Makefile
    tests/library/opencl/Makefile
    tests/library/peers/Makefile
    tests/library/python/Makefile
    tests/library/spin/Makefile
    tests/library/suite/Makefile
    tests/standin/Makefile
    tests/support/Makefile
    tests/tools/Makefile
    tests/tools/bench/Makefile
    tests/tools/compile/Makefile
    tests/tools/install/Makefile
    tests/tools/kit/Makefile
    tests/tools/sanitizers/Makefile
])
AC_OUTPUT

AC_MSG_RESULT([
evgpu $PACKAGE_VERSION, to be installed under $prefix

  CPU device        yes
  CUDA devices      $cuda_summary
  OpenCL devices    $opencl_summary
  jemalloc          $jemalloc_summary
  NVTX ranges       $have_nvtx
  libevgpu-ucx      $have_UCX

  evgpu-compile     $have_compile
  Python package    $have_package
  thumbnail-server  $have_server
  embedding-server  $have_embedding
  chat-server       $have_chat
  cuBLAS            $have_cublas
  oneDNN            $have_dnnl
  C++ example       $have_cxx20
  Asio              $have_asio
  libuv             $have_LIBUV
  StarPU            $have_STARPU
  Criterion         $have_CRITERION
  libFuzzer         $have_libfuzzer
  tappy             $have_tappy
  Jansson           $have_JANSSON
  Python            ${PYTHON:-no (needs python3)}

  sanitizer         $enable_sanitizer
  coverage          $enable_coverage
])

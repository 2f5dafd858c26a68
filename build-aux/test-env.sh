# shellcheck shell=sh disable=SC2154
# The environment of every test. To run one by hand, set top_srcdir and top_builddir to absolute
# paths and source this file.

# Left to their defaults, the sanitizers print a report and Criterion lets the test pass.
export ASAN_OPTIONS="abort_on_error=1:detect_leaks=1:allocator_may_return_null=1:protect_shadow_gap=0:${ASAN_OPTIONS-}"
# The leak checker of gcc 12 can misread a loaded library's thread-local block, and then hangs.
ASAN_OPTIONS="intercept_tls_get_addr=0:$ASAN_OPTIONS"
export LSAN_OPTIONS="suppressions=$top_srcdir/build-aux/lsan.supp:print_suppressions=0:${LSAN_OPTIONS-}"
export UBSAN_OPTIONS="halt_on_error=1:abort_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS-}"
TSAN_OPTIONS="suppressions=$top_srcdir/build-aux/tsan.supp:${TSAN_OPTIONS-}"
export TSAN_OPTIONS="halt_on_error=1:abort_on_error=1:allocator_may_return_null=1:die_after_fork=0:$TSAN_OPTIONS"

export POCL_CACHE_DIR="${POCL_CACHE_DIR:-$top_builddir/.cache/pocl}"
export STARPU_HOME="$top_builddir/.cache" STARPU_SILENT=1
export UCX_LOG_FILE=stderr
# UCX's patch of madvise() runs as a thread exits, when ThreadSanitizer has let go of that thread.
[ "${SANITIZER-}" != thread ] || export UCX_MEM_EVENTS=no
export PYTHONDONTWRITEBYTECODE=1 PYTHONPATH="$top_srcdir/tests/support${PYTHONPATH:+:$PYTHONPATH}"

# Tests choose their own device and trace.
unset EVGPU_DEVICE EVGPU_TRACE EVGPU_CUDA_NO_BATCH_COPY

# Otherwise Criterion says nothing of a skipped test.
export CRITERION_VERBOSITY_LEVEL="${CRITERION_VERBOSITY_LEVEL:-1}"

# How much of its long form each test runs. A sanitizer is five times slower, and gets a fifth.
export EVGPU_TORTURE_PERCENT="${EVGPU_TORTURE_PERCENT:-100}"
[ -z "${SANITIZER-}" ] || EVGPU_TORTURE_PERCENT=$(((EVGPU_TORTURE_PERCENT + 4) / 5))

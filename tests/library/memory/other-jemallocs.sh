#!/bin/sh
# Runs the pool tests under jemallocs other than the system's: those named in $EVGPU_JEMALLOCS,
# and in the long form conda-forge's 5.3.1, which asks for its extents in another way.
set -eu
: "${top_builddir:?source build-aux/test-env.sh first}" "${top_srcdir:?}"
unset CRITERION_OUTPUTS

skip() {
    echo "skipped: $1"
    exit 77
}

[ -z "${SANITIZER-}" ] || skip "a sanitizer has to be the process's malloc"
grep -q '^#define HAVE_JEMALLOC' "$top_builddir/config.h" || skip "built without jemalloc's header"

libraries=${EVGPU_JEMALLOCS-}
if [ "${EVGPU_TORTURE-}" = 1 ]; then
    prefix=$top_builddir/.cache/jemalloc-5.3.1
    library=$prefix/lib/libjemalloc.so.2
    [ -e "$library" ] || [ -n "${EVGPU_NO_INSTALL-}" ] ||
        micromamba create -y -q -p "$prefix" -c conda-forge libjemalloc=5.3.1 || true
    [ ! -e "$library" ] || libraries="$libraries $library"
fi
[ -n "$libraries" ] || skip "needs EVGPU_JEMALLOCS, or EVGPU_TORTURE=1 and micromamba"

cd "$top_builddir/tests/library/suite"
for library in $libraries; do
    echo "under $library"
    [ -r "$library" ] # the loader would only warn
    EVGPU_TORTURE='' LD_PRELOAD=$library "$top_srcdir/tests/library/suite/on-device" cpu-no-jemalloc
done

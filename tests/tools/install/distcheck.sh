#!/usr/bin/env bash
# "make distcheck", from an unpacked tarball so that it does not disturb the build that runs it.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
[[ ${EVGPU_TORTURE-} == 1 ]] || skip "part of the long form: ./run torture"
need flock
unset EVGPU_TORTURE

unpack_tarball
cd "$unpacked"
export CONFIG_SHELL=/bin/sh
./configure >/dev/null
make -s -j"$(nproc)" distcheck VERBOSE=1 "${nested_tests[@]}"

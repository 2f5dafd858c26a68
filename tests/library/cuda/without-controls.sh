#!/bin/sh
# The GPU kit runs cuda-tests on a real driver. There, some have to pass and the rest be skipped.
set -eu

if [ -n "${SANITIZER-}" ]; then
    echo "skipped: the kit is packed from the plain build"
    exit 77
fi

said=$(LD_LIBRARY_PATH=${top_builddir:?}/tests/standin/unmarked ./cuda-tests 2>&1) || {
    echo "$said"
    exit 1
}
echo "$said" | grep -c 'PASS.* interop::'
echo "$said" | grep -c 'SKIP.* needs the controls'

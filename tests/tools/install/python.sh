#!/usr/bin/env bash
# pip installs the Python package on a machine that has no toolkit, no libevent and no autotools, and
# it works outside the checkout: from a wheel that was built from an sdist, and in the long form from
# a git URL too.
# shellcheck source=tests/tools/install/common.sh
. "${top_srcdir:?}/tests/tools/install/common.sh"
[[ -e $top_builddir/bindings/python/package ]] || skip "needs Python 3.11 and its headers"
[[ -z ${EVGPU_NO_INSTALL-} ]] || skip "would install the package's build requirements"
"${PYTHON:?}" -m venv "$work/venv" || skip "needs Python's venv"
python=$work/venv/bin/python
pip=("$python" -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install --no-compile build || skip "pip cannot reach an index"

# These come first on every path, and fail whatever uses them.
mkdir -p "$work"/poison/event2 "$work/checkout/bindings"
for header in event2/{event,buffer,util,event_struct}.h; do
    echo '#error "libevent is not installed"' >"$work/poison/$header"
done
for program in nvcc autoconf autoreconf automake libtoolize pkg-config make; do
    ln -s "$(type -P false)" "$work/poison/$program"
done
unset PYTHONPATH LD_LIBRARY_PATH
export XDG_CACHE_HOME=$work/cache CUDA_HOME=$work/no-toolkit PATH=$work/poison:$PATH \
    CPATH=$work/poison
[[ ${EVGPU_TORTURE-} == 1 ]] || export CFLAGS=-O0

cat >"$work/twice.cu" <<'CUDA'
__global__ void twice(unsigned char *x) { x[threadIdx.x] *= 2; }
CUDA
cat >"$work/app.py" <<'PYTHON'
import asyncio, sys, evgpu

async def main():
    async with evgpu.open(sys.argv[1]) as device:
        chain, data = device.chain(), bytearray([1, 2, 3])
        chain.copy(x := chain.scratch(3), data)
        if device.name == "cpu":
            chain.launch((await device.load("twice.cu"))["twice"], 1, 3, x)
        chain.copy(data, x)
        await chain.submit()
        print(device.name, evgpu.__version__, *data, await device.run(abs, -7))

asyncio.run(main())
PYTHON

check_package() (
    local version package
    cd "$work"
    version=$(sed -n 's/^VERSION = //p' "$top_builddir/Makefile")
    package=$(echo venv/lib/python*/site-packages/evgpu)
    [[ $("$python" app.py cpu) == "cpu $version 2 4 6 7" ]] || fail "app.py on the CPU"
    if [[ -e $top_builddir/tests/standin/lib/libcuda.so.1 ]]; then
        [[ $(LD_LIBRARY_PATH=$top_builddir/tests/standin/lib "$python" app.py cuda) == \
            "cuda:0 $version 1 2 3 7" ]] || fail "app.py on the stand-in"
    fi
    [[ $("$python" -m evgpu.bench --version) == *" $version" ]] || fail "evgpu.bench --version"
    [[ $(venv/bin/evgpu-compile --help) == usage:* ]] || fail "evgpu-compile --help"
    [[ -e $package/py.typed && -e $package/_core.pyi ]] || fail "the type stubs are missing"
    ! readelf -d "$package/_core.abi3.so" | grep -E 'NEEDED.*lib(ev|cuda|python)' ||
        fail "the extension needs more than libc"
    [[ $(nm -D --defined-only -j "$package/_core.abi3.so") == PyInit__core ]] ||
        fail "the extension exports the library's names"
    "${pip[@]}" uninstall -y evgpu
    echo "ok: $1"
)

cp -r "$top_srcdir"/{src,include,bench,examples} "$work/checkout"
cp -r "$top_srcdir/bindings/python" "$work/checkout/bindings"
chmod -R u+w "$work/checkout"
# It makes the sdist, and then the wheel from that alone.
"$python" -m build --outdir "$work/dist" "$work/checkout/bindings/python" >"$work/log" 2>&1 ||
    fail "$(tail -n 30 "$work/log")"
rm -r "$work/checkout"
"${pip[@]}" install --no-index "$work"/dist/evgpu-*-cp311-abi3-*.whl
check_package "a wheel from an sdist"

[[ ${EVGPU_TORTURE-} == 1 ]] && in_git || exit 0
"${pip[@]}" install "git+file://$top_srcdir#subdirectory=bindings/python"
check_package "a git URL"

# shellcheck shell=sh
# Lets a script run programs, on the stand-in driver or not, and report on them in TAP.

# shellcheck disable=SC2034
seed=${EVGPU_TORTURE_SEED:-1}
number=0

# scaled QUICK LONG: how many of something to run.
scaled() {
    long=$(($2 * ${EVGPU_TORTURE_PERCENT:-100} / 100))
    if [ "${EVGPU_TORTURE-}" = 1 ] && [ "$long" -gt "$1" ]; then echo "$long"; else echo "$1"; fi
}

# tap_run NAME STANDIN_OPTIONS COMMAND...
tap_run() {
    tap_name="$1${2:+ (stand-in: $2)}" tap_options=$2 tap_driver=${top_builddir:?}/tests/standin/lib
    shift 2
    number=$((number + 1))
    if [ -z "$tap_options" ]; then
        said=$("$@")
    elif [ -e "$tap_driver/libcuda.so.1" ]; then
        said=$(LD_LIBRARY_PATH=$tap_driver EVGPU_STANDIN=$tap_options "$@")
    else
        echo "ok $number - $tap_name # SKIP built without CUDA"
        return
    fi
    case $?,$tap_name in
    0,*) printf 'ok %d - %s\n# %s\n' "$number" "$tap_name" "$said" ;;
    77,*opencl*) echo "ok $number - $tap_name # SKIP $said" ;;
    *) printf 'not ok %d - %s\n# %s\n' "$number" "$tap_name" "$said" ;;
    esac
}

tap_end() {
    echo "1..$number"
}

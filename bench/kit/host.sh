# shellcheck shell=bash disable=SC2154,SC2034
# What run-kit finds out about the host, and the idle process that keeps the GPU awake.

# The device, and on a second line how long it took to start.
ask_device() {
    timeout -k 2 60 "${with_libraries[@]}" "$kit/bin/probe" device
}

# Without persistence mode, a GPU that no process holds is set up anew for each, which takes
# seconds. Sets warm to what ask_device says beside the holder.
start_holder() {
    "${with_libraries[@]}" "$kit/bin/probe" hold >"$work/holder" 2>&1 </dev/null &
    holder=$!
    disown
    for ((tries = 0; tries < 1200; tries++)); do
        [[ ! -s $work/holder ]] && kill -0 "$holder" 2>/dev/null && sleep 0.05 && continue
        break
    done
    warm=$(ask_device 2>&1) && return
    stop_holder
    jobs=1 warm="impossible, so the kit runs one process at a time (${warm##*$'\n'})"
}

stop_holder() {
    [[ ${holder-} ]] || return 0
    kill "$holder" 2>/dev/null
    timeout 10 tail --pid="$holder" -s 0.02 -f /dev/null
    holder=
}

first_line() {
    { head -n 1 "$1" | grep .; } 2>/dev/null || echo unknown
}

# ask_smi FIELD
ask_smi() {
    local answer
    answer=$(timeout -k 2 20 nvidia-smi -i "$bus" --query-gpu="$1" --format=csv,noheader 2>&1) ||
        answer=unknown
    echo "$answer"
}

describe_host() {
    local node nodes='' bus=${device%%$'\n'*}
    bus=${bus##* }
    for node in /sys/devices/system/node/node[0-9]*; do
        [[ ! -e $node ]] || nodes+="${node##*/} has CPUs $(first_line "$node/cpulist"); "
    done
    say "- Device: ${device%%$'\n'*}" \
        "- Start-up: ${device##*$'\n'}" \
        "- Start-up beside an idle process that holds a context: ${warm##*$'\n'}" \
        "- Persistence mode: $(ask_smi persistence_mode)" \
        "- Compute mode: $(ask_smi compute_mode)" \
        "- Kernel driver: $(ask_smi driver_version)" \
        "- NUMA: ${nodes}the GPU's node is $(first_line "/sys/bus/pci/devices/${bus,,}/numa_node")" \
        "- Host: $(nproc) cores,$(sed -n 's/^model name[^:]*://p' /proc/cpuinfo | head -n 1), $(uname -srm)" \
        "- Packed from: $(<"$kit/data/version")"
}

# nvidia_folders NAME ...: those of the toolkit and of pip's nvidia packages, each with a colon.
nvidia_folders() {
    local root folder
    {
        printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}"
        timeout 20 python3 -c 'import glob, sys
for folder in sys.path:
    print(*glob.glob(glob.escape(folder) + "/nvidia/*"), sep="\n")' 2>/dev/null
    } | while IFS= read -r root; do
        for folder in "$@"; do
            [[ ! $root || ! -d $root/$folder ]] || printf '%s:' "$root/$folder"
        done
    done
}

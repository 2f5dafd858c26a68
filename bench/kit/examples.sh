#!/usr/bin/env bash
# examples.sh hello | pipeline BYTES | thumbnail-server | embedding-server | chat-server
# The kit's checks of the examples that do not check themselves, on $EVGPU_DEVICE.
set -euo pipefail
export LC_ALL=C # for awk's decimal point

kit=$(dirname "$0")
program=(env "LD_LIBRARY_PATH=${KIT_LIBRARIES:?}" "$kit/bin/$1")
work=$(mktemp -d)
trap '[[ -z ${server-} ]] || kill "$server" 2>/dev/null; rm -rf "$work"' EXIT

check_hello() {
    "${program[@]}" | tee "$work/said"
    grep -qx '2 4 6 \.\.\. 2000, in all 1001000' "$work/said"
}

# Files and pipes take different ways through it.
check_pipeline() {
    local zeros=00000000000000000000000000000000
    program+=(--key "$zeros$zeros" --iv "$zeros")
    head -c "$1" /dev/zero | tee "$work/in" | "${program[@]}" | cksum | cmp - "$kit/data/chacha20-$1"
    echo "$1 bytes through pipes have the checksum of openssl's"
    "${program[@]}" "$work/in" "$work/out"
    cksum <"$work/out" | cmp - "$kit/data/chacha20-$1"
    echo "$1 bytes from file to file have it too"
}

# start_server DEVICE [OPTION ...]: on loopback. Sets port.
start_server() {
    port=
    : >"$work/log"
    "${program[@]}" --device "$@" --port 0 >"$work/log" &
    server=$!
    until [[ $port ]]; do
        kill -0 "$server"
        sleep 0.05
        port=$(sed -n 's/^listening on .*://p' "$work/log")
    done
}

stop_server() {
    kill "$server"
    wait "$server"
    server=
}

# post PATH FILE: prints the body of the reply, which has to be a 200.
post() {
    local line
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    printf 'POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n' "$1" "$(wc -c <"$2")" | cat - "$2" >&3
    read -r line <&3
    [[ $line == *" 200 "* ]] || { echo "$line" && cat <&3 && return 1; } >&2
    while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
    cat <&3
    exec 3<&-
}

check_thumbnail_server() {
    local device
    for device in cpu "$EVGPU_DEVICE"; do
        start_server "$device"
        post '/thumbnail?width=256' "$kit/data/photo.jpg" >"$work/$device.jpg"
        stop_server
    done
    [[ -s $work/cpu.jpg ]]
    cmp "$work"/{cpu,"$device"}.jpg
    echo "the thumbnails from cpu and $device are the same $(wc -c <"$work/cpu.jpg") bytes"
}

# Two loops share the weights, and later requests run the graphs that earlier ones have captured.
check_embedding_server() {
    local data=$kit/data/embedding round
    start_server "$EVGPU_DEVICE" --model "$data/model" --threads 2 --batch-tokens 96
    for round in 1 2 3 4 5 6; do
        post /v1/embeddings "$data/request.json" | grep -o '"embedding":\[[^]]*' | cut -d[ -f2 |
            tr , '\n' | paste - "$data/expected.txt" | awk -v round=$round '
                NF != 2 || $1 !~ /^-?[0-9]/ { unpaired++ }
                { off = $1 > $2 ? $1 - $2 : $2 - $1; if (off > worst) worst = off }
                END {
                    printf "request %d: %d numbers, at most %g from the reference, %d missing\n",
                        round, NR, worst, unpaired
                    exit unpaired || worst > 1e-4
                }'
    done
    stop_server
}

# The streams share steps and run short of pages. The second round runs graphs that were captured.
check_chat_server() {
    local data=$kit/data/chat round number clients
    start_server "$EVGPU_DEVICE" --model "$data/model" --batch-tokens 24 --cache 300K
    for round in 1 2; do
        clients=()
        for number in 0 1 2 3; do
            post /v1/chat/completions "$data/request-$number.json" >"$work/$number" &
            clients+=($!)
        done
        for number in 0 1 2 3; do
            wait "${clients[number]}"
            sed -n 's/.*"content":"\([^"]*\)".*/\1/p' "$work/$number" | tr -d '\n' |
                cmp - "$data/expected-$number.txt"
        done
        echo "round $round: four streams at once have the reference's text"
    done
    stop_server
}

"check_${1//-/_}" "${@:2}"

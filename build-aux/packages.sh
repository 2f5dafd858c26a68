# shellcheck shell=bash
# The Debian and Ubuntu packages that each job needs, and how ./run gets them. The CUDA toolkit is
# not among them: it is used if it is there.

packages_for() {
    case $1 in
    build) echo gcc g++ libc6-dev make autoconf automake libtool pkg-config libevent-dev \
        libjemalloc-dev ocl-icd-opencl-dev libucx-dev libsodium-dev python3 ;;
    demo) echo libjpeg-dev libexif-dev liblcms2-dev python3 python3-pil ;;
    bench) echo libjansson-dev libuv1-dev libstarpu-dev wrk ucx-utils pocl-opencl-icd ;;
    embed) echo libjansson-dev libutf8proc-dev libdnnl-dev ca-certificates ;;
    chat) echo libjansson-dev libpcre2-dev libdnnl-dev ca-certificates ;;
    pip) echo python3-pip ;;
    abi) echo abigail-tools python3 ;;
    test) echo libcriterion-dev libjansson-dev libutf8proc-dev python3-numpy openssl curl \
        libasio-dev python3-tap libdnnl-dev libpcre2-dev python3-dev ;;
    all) echo nginx-light spin git cmake clang libclang-rt-dev abigail-tools python3-pip \
        man-db mandoc python3-venv python3-uvloop ;;
    lint) echo clang-14 clang-format-14 clang-tidy-14 shellcheck flake8 mypy ;;
    coverage) echo gcovr ;;
    torture) echo g++-aarch64-linux-gnu qemu-user valgrind ;;
    esac
}

is_debian() {
    command -v dpkg-query >/dev/null && command -v apt-get >/dev/null
}

# The names of what is installed, and those that it provides.
installed_packages() {
    dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
        sed -n 's/([^)]*)//g; s/^installed //p' | tr -s ', ' '\n' | sort -u
}

# Changes when something that configure looks for may have come or gone.
machine_fingerprint() {
    {
        if is_debian; then
            installed_packages | grep -xFf <(printf '%s\n' build demo bench test all |
                while read -r job; do packages_for "$job"; done | tr ' ' '\n')
        else
            pkg-config --list-all | sort
        fi
        command -v nvcc
        ls /usr/local/cuda/bin/nvcc {/usr/local/cuda,/usr/local,/usr}/include/cuda.h
        echo "${CUDA_HOME-} ${CUDA_PATH-}"
    } 2>/dev/null | cksum
}

install_packages() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive) package offered=()
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here. As root, run: apt-get install --no-install-recommends $*"
        as_root=(sudo "${as_root[@]}")
    fi

    say "installing missing packages: $*"
    "${as_root[@]}" apt-get -qq update >&2 || say "going on with the package lists as they are"
    for package; do
        if apt-get -qq --simulate --no-install-recommends install "$package" >/dev/null 2>&1; then
            offered+=("$package")
        else
            say "this system does not offer $package; going on without it"
        fi
    done
    ((${#offered[@]} > 0)) || return 0

    local had_nginx=no
    [[ ! -e /usr/sbin/nginx ]] || had_nginx=yes
    mkdir -p "${root:?}/build"
    quietly "$root/build/apt.log" "${as_root[@]}" apt-get -y -o DPkg::Lock::Timeout=120 \
        install --no-install-recommends "${offered[@]}"
    if [[ $had_nginx == no && -e /usr/sbin/nginx && -d /run/systemd/system ]]; then
        say "switching off the nginx service that the package started: the tests start their own"
        "${as_root[@]}" systemctl --quiet disable --now nginx || true
    fi
}

# need_packages JOB...
need_packages() {
    local job wanted missing
    wanted=$(for job; do packages_for "$job"; done | tr ' ' '\n' | sort -u)
    if ! is_debian; then
        say "this is not Debian or Ubuntu, so nothing is installed for you." \
            "You need your system's equivalents of: ${wanted//$'\n'/ }"
        return
    fi

    mapfile -t missing < <(comm -23 <(echo "$wanted") <(installed_packages))
    if ((${#missing[@]} == 0)); then
        return
    elif [[ ${EVGPU_NO_INSTALL-} == 1 ]]; then
        say "going on without these packages: ${missing[*]}"
    else
        install_packages "${missing[@]}"
    fi
}

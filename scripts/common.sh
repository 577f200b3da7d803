# Messages, locks, and packages from Debian, conda-forge and PyPI. The caller sets `root`.

cache=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/omniattn
if ! mkdir -p "$cache" 2>/dev/null || [[ ! -w $cache ]]; then
    cache=$root/build/cache
    mkdir -p "$cache"
fi

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# at_least VERSION MINIMUM
at_least() { [[ -n $1 ]] && printf '%s\n' "$2" "$1" | sort -C -V; }

checksum() { cksum | cut -d ' ' -f 1; }

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# locked FILE COMMAND... runs the command in a subshell, while no other holds the file.
locked() {
    have flock || die "install flock (util-linux), or use CMake directly: see docs/building.md"
    mkdir -p "${1%/*}"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$1"
}

# Runs a step that installs or builds, and leaves the caller's standard input and output alone. The
# same step waits for itself, also in another clone that shares the cache, and others run beside it.
set_up() { locked "$cache/locks/$(checksum <<<"$*")" "$@" </dev/null >&2; }

# apt_install PACKAGE...
apt_install() { locked "$cache/locks/apt" run_apt "$@"; }

run_apt() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    have apt-get || die "install your system's equivalent of these Debian packages: $*"
    if ((EUID != 0)); then
        { have sudo && sudo true; } || die "run this as root: apt-get update && apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "installing $*"
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null 2>&1 && return
    # The package lists may be missing or stale. One dead source fails the update but not the install.
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install -y --no-install-recommends "$@" ||
        die "could not install these Debian packages: $*"
}

# need_programs PROGRAM=PACKAGE...
need_programs() {
    local pair missing=()
    for pair; do
        have "${pair%=*}" || missing+=("${pair##*=}")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# conda_install PREFIX PACKAGE... The caller marks the prefix as complete once it is.
conda_install() {
    local tool
    if ! tool=$(command -v "${MAMBA_EXE:-micromamba}" || command -v mamba || command -v "${CONDA_EXE:-conda}"); then
        say "install micromamba, mamba or conda, so that this script can get from conda-forge: ${*:2}"
        return 1
    fi
    say "installing from conda-forge into $1"
    rm -rf "$1" # what an interrupted install left
    locked "$cache/locks/conda" \
        quietly "$tool" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" && return
    say "make sure that $tool can get from conda-forge: ${*:2}"
    return 1
}

# need_conda_prefix PREFIX PACKAGE..., for set_up.
need_conda_prefix() {
    [[ -e $1/complete ]] && return
    conda_install "$@" && touch "$1/complete"
}

# Prints the bin folder of the environment for scripts/requirements-NAME.txt.
python_tools() { echo "$cache/python-$1-$(checksum <"$root/scripts/requirements-$1.txt")/bin"; }

need_python_tools() {
    local bin
    bin=$(python_tools "$1")
    local environment=${bin%/bin}
    [[ -e $environment/complete && -x $bin/python ]] && return
    python3 -c 'import ensurepip, venv' 2>/dev/null || apt_install python3 python3-venv
    say "installing scripts/requirements-$1.txt into $environment"
    quietly python3 -m venv --clear "$environment"
    quietly "$bin/python" -m pip install --no-compile -r "$root/scripts/requirements-$1.txt"
    touch "$environment/complete"
}

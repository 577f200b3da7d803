# Builds and runs the libFuzzer programs of tests/fuzz.

build_fuzzers() {
    need_programs cc=build-essential clang=clang cmake=cmake ninja=ninja-build
    compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*.a" >/dev/null ||
        apt_install libclang-rt-dev
    build fuzz omniattn_fuzzers
}

# run_fuzzer NAME SECONDS. Its corpus, its log and any failing input stay in the build folder.
run_fuzzer() {
    local given=$root/tests/fuzz/$1 kept=$build_root/fuzz/$1
    local arguments=("-max_total_time=$2" -timeout=60 "-artifact_prefix=$kept-" "${kept}_corpus")
    [[ ! -e $given.dict ]] || arguments+=("-dict=$given.dict")
    [[ ! -d ${given}_seeds ]] || arguments+=("${given}_seeds")
    mkdir -p "${kept}_corpus"
    if ! UBSAN_OPTIONS=print_stacktrace=1 "$build_root/fuzz/bin/$1_fuzz" "${arguments[@]}" 2>"$kept.log"; then
        tail -n 100 "$kept.log" >&2
        return 1
    fi
    say "$1_fuzz: $(tail -n 1 "$kept.log")"
}

# fuzz SECONDS
fuzz() {
    [[ $1 =~ ^[1-9][0-9]*$ ]] || die "the time for each fuzzer is '$1', not a whole number of seconds"
    set_up build_fuzzers
    local source failed=()
    for source in "$root"/tests/fuzz/*_fuzz.c; do
        run_fuzzer "$(basename "$source" _fuzz.c)" "$1" || failed+=("${source##*/}")
    done
    ((${#failed[@]} == 0)) || die "fuzzing failed: ${failed[*]}"
}

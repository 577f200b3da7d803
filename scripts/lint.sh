# Formatters and linters, for the given files or else for all that git does not ignore.

# check PATTERN COMMAND... runs the command on those of `files` that match, if any do.
check() {
    local matching
    mapfile -t matching < <(printf '%s\n' "${files[@]}" | grep -E "$1")
    ((${#matching[@]} > 0)) || return 0
    say "${2##*/}: ${#matching[@]} files"
    "${@:2}" "${matching[@]}" || failed+=("${2##*/}")
}

# From this release on, clang-tidy skips system headers, which makes it ten times faster on tests.
tidy_version=22
tidy_prefix=$cache/clang-tidy-$tidy_version

# A precompiled header belongs to the compiler that made it, so clang-tidy gets its own.
configure_for_tidy() {
    need_build_tools
    need_test_tools
    quietly cmake -S "$root" -B "$build_root/lint" -G Ninja "-DCMAKE_PREFIX_PATH=$(tools_prefix);$allocator_prefix" \
        -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
    quietly "$tidy_prefix/bin/clang-$tidy_version" --no-default-config -x c++-header -std=gnu++20 -O1 \
        -DNDEBUG -fpch-instantiate-templates -Iinclude tests/support/common.hpp -o "$build_root/lint/common.pch"
}

# Only for its headers, which bench/peers/ggml_peer.c includes.
ggml_prefix=$cache/ggml-headers

# tidy_each OPTION... checks the files on standard input. One that CMake does not build gets the
# flags of its nearest neighbour.
tidy_each() {
    xargs -r -d '\n' -n 1 -P "$(nproc)" "$tidy_prefix/bin/clang-tidy" --quiet -p "$build_root/lint" \
        --extra-arg=--no-default-config "$@"
}

# Only tools/mesa-chip has the headers of the stand-in, and compiles it with warnings on.
tidy_c() {
    printf '%s\n' "$@" | sed '\|^tools/intel_stand_in.c$|d' |
        tidy_each "--extra-arg=-isystem$ggml_prefix/include" \
            "--extra-arg=-idirafter$root/cli" "--extra-arg=-idirafter$root/bench"
}

tidy_cpp() {
    printf '%s\n' "$@" | tidy_each --extra-arg=-include-pch "--extra-arg=$build_root/lint/common.pch"
}

tidy_kernels() {
    "$tidy_prefix/bin/clang-tidy" --quiet "$@" -- --no-default-config -x cuda -std=c++17 -Isrc -Isrc/utilities \
        -Ibackends/cuda/kernels --cuda-device-only --cuda-gpu-arch=sm_90a -nocudainc -nocudalib \
        -include scripts/cuda_lint.h
}

# mingw-w64 and -Wpedantic find most of what MSVC lacks. This finds what mingw-w64 has in addition.
suits_msvc() {
    local file found=
    local headers='assert|ctype|errno|fcntl|float|intrin|inttypes|io|limits|math|signal|stdalign|stdarg|stdbool'
    headers+='|stddef|stdint|stdio|stdlib|string|sys/stat|time|wchar|windows'
    headers+='|(omniattn|vulkan|glslang)/.*|volk|vk_mem_alloc'
    local words='__(attribute|asm|extension|typeof)__|__(builtin|atomic|sync)_\w+|__int128|_Atomic|_Complex'
    words+='|max_align_t|ssize_t|aligned_alloc|M_PI'
    for file; do
        [[ $file != bench/@(peers|record_time)/* ]] || continue # not built for Windows
        { unifdef -l -D_WIN32 -D_MSC_VER=1930 -U__GNUC__ -U__clang__ -U__linux__ "$file" || true; } |
            grep -HnP --label="$file" "#include <(?!($headers)\.[ch]>)|\b($words)\b" && found=yes
    done
    [[ -z $found ]]
}

lint() {
    local files=() failed=() tools
    if (($# > 0)); then
        mapfile -t files < <(realpath -m --relative-to="$root" -- "$@")
    else
        mapfile -t files < <(git -C "$root" ls-files --cached --others --exclude-standard)
    fi
    ((${#files[@]} > 0)) || die "git lists no files in $root; name those to check"
    cd "$root" || return
    set_up need_programs clang-format=clang-format shellcheck=shellcheck unifdef=unifdef
    set_up need_python_tools lint
    tools=$(python_tools lint)
    check '\.(c|h|cpp|hpp|cu|cuh)$' clang-format --dry-run --Werror
    check '^(include|src|backends|cli|bench|examples)/.*\.[ch]$' suits_msvc
    check '\.py$' "$tools/ruff" check --quiet
    check '\.py$' "$tools/ruff" format --quiet --diff
    check '^(bench|bindings/python/omniattn|examples|scripts|tools)/.*\.py$' "$tools/mypy" --no-error-summary
    check '^dev$|^tools/mesa-chip$|^\.ci/run$|\.sh$' shellcheck
    if [[ " ${files[*]} " =~ \.(c|cpp|cu)\  ]]; then
        set_up need_conda_prefix "$tidy_prefix" "clang-tools=$tidy_version" "clang-$tidy_version"
        set_up need_conda_prefix "$ggml_prefix" --no-deps llama.cpp
        set_up locked "$build_root/lint.lock" configure_for_tidy
        check '\.c$' tidy_c
        check '^tests/.*\.cpp$' tidy_cpp # the engine example's only includes libraries
        check '\.cu$' tidy_kernels
    fi
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    say "lint passed"
}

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

need_clang_tidy() {
    [[ -e $tidy_prefix/complete ]] && return
    conda_install "$tidy_prefix" "clang-tools=$tidy_version" "clang-$tidy_version"
    touch "$tidy_prefix/complete"
}

# A precompiled header belongs to the compiler that made it, so this folder has none.
configure_for_tidy() {
    need_build_tools
    need_test_tools
    local prefix=
    machine_has_build_tools || prefix=$conda_prefix
    quietly cmake -S "$root" -B "$build_root/lint" -G Ninja "-DCMAKE_PREFIX_PATH=$prefix" \
        -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
}

# A file that CMake does not build needs another project's headers, and cannot be parsed here.
clang_tidy() {
    local file
    for file; do
        if grep -qF "/$file\"" "$build_root/lint/compile_commands.json"; then
            printf '%s\0' "$file"
        else
            say "clang-tidy skips $file, which is not part of the build"
        fi
    done | xargs -0 -r -n 1 -P "$(nproc)" "$tidy_prefix/bin/clang-tidy" --quiet \
        -p "$build_root/lint" --extra-arg=--no-default-config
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
    set_up need_programs clang-format=clang-format shellcheck=shellcheck
    set_up need_python_tools lint
    tools=$(python_tools lint)
    check '\.(c|h|cpp|hpp|cu|cuh)$' clang-format --dry-run --Werror
    check '\.py$' "$tools/ruff" check --quiet
    check '\.py$' "$tools/ruff" format --quiet --diff
    check '^(bench|bindings|scripts|tools)/.*\.py$' "$tools/mypy" --no-error-summary
    check '^dev$|^\.ci/run$|\.sh$' shellcheck
    if [[ " ${files[*]} " =~ \.(c|cpp)\  ]]; then
        set_up need_clang_tidy
        set_up configure_for_tidy
        check '\.(c|cpp)$' clang_tidy
    fi
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    say "lint passed"
}

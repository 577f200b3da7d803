# Builds the presets of CMakePresets.json, apart from the folders that plain CMake uses.

build_root=$root/build/dev
if [[ ! -w $root ]]; then
    build_root=$cache/build-$(checksum <<<"$root")
fi

need_build_tools() {
    need_programs "${CC:-cc}=build-essential" cmake=cmake ninja=ninja-build
    need_vulkan
}

need_test_tools() {
    need_programs "${CXX:-c++}=build-essential"
    "${CXX:-c++}" -E -x c++ - <<<'#include <gtest/gtest.h>' >/dev/null 2>&1 || apt_install libgtest-dev
    need_validation_layer
}

# configure PRESET [OPTION...] starts afresh if the clone or the tools have moved.
configure() {
    local folder=$build_root/$1 prefix=
    machine_has_build_tools || prefix=$conda_prefix
    local base=(-S "$root" -B "$folder" -G Ninja --preset "$1" "-DCMAKE_PREFIX_PATH=$prefix")
    local wanted="${base[*]} ${VULKAN_SDK:-}"
    if [[ $(cat "$folder/configured" 2>/dev/null) != "$wanted" ]]; then
        say "building in $folder"
        rm -rf "$folder"
        base+=(-DOMNIATTN_TESTS=OFF)
    elif (($# == 1)); then
        return
    fi
    quietly cmake "${base[@]}" "${@:2}"
    echo "$wanted" >"$folder/configured"
}

build_product() {
    need_build_tools
    configure release
    quietly cmake --build "$build_root/release" --target omniattn_cli omniattn_examples
}

# configure_tests PRESET [OPTION...]. Warnings are errors in CI only, since a newer compiler may add some.
configure_tests() {
    need_build_tools
    need_test_tools
    configure "$1" -DOMNIATTN_TESTS=ON "-DOMNIATTN_WERROR=${OMNIATTN_WERROR:-OFF}" "${@:2}"
}

build_tests() {
    configure_tests "$@"
    cmake --build "$build_root/$1"
}

use_build() {
    export PATH=$build_root/release/bin:$PATH
    use_vulkan
}

# run_ctest PRESET [OPTION...]
run_ctest() {
    OMNIATTN_REQUIRE=${OMNIATTN_REQUIRE:-vulkan} ctest --test-dir "$build_root/$1" \
        --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:2}"
}

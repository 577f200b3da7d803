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
    need_memory_allocator
}

# configure PRESET [OPTION...] starts afresh if the clone or the tools have moved.
configure() {
    local folder=$build_root/$1
    local base=(-S "$root" -B "$folder" -G Ninja --preset "$1" "-DCMAKE_PREFIX_PATH=$(tools_prefix);$allocator_prefix")
    local wanted="${base[*]} ${VULKAN_SDK:-}"
    if [[ $(cat "$folder/configured" 2>/dev/null) != "$wanted" ]]; then
        say "setting up $folder"
        rm -rf "$folder"
        base+=(-DOMNIATTN_TESTS=OFF)
    elif (($# == 1)); then
        return
    fi
    quietly cmake "${base[@]}" "${@:2}"
    echo "$wanted" >"$folder/configured"
}

configure_and_build() {
    local targets
    read -ra targets <<<"$2"
    configure "$1" "${@:3}"
    quietly cmake --build "$build_root/$1" --parallel "$(nproc)" --target "${targets[@]}"
}

# build PRESET TARGETS [OPTION...]
build() {
    say "building $2 in $build_root/$1"
    locked "$build_root/$1.lock" configure_and_build "$@"
}

build_product() {
    need_build_tools
    locked "$build_root/release.lock" configure_and_build release 'omniattn_cli omniattn_shared omniattn_examples'
}

# Warnings are errors in CI only, since a newer compiler may add some.
werror_option() { echo "-DOMNIATTN_WERROR=${OMNIATTN_WERROR:-OFF}"; }

# build_tests PRESET [OPTION...]
build_tests() {
    need_build_tools
    need_test_tools
    build "$1" all -DOMNIATTN_TESTS=ON "$(werror_option)" "${@:2}"
}

# build_variant PRESET TARGETS [OPTION...] takes the release build's shaders, which are the same in all.
build_variant() {
    need_build_tools
    locked "$build_root/release.lock" configure_and_build release oa_vk_shaders
    build "$1" "$2" "-DOMNIATTN_SHADERS_FROM=$build_root/release" "$(werror_option)" "${@:3}"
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

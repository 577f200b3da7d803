# Vulkan's build tools, loader, validation layer and software driver: the machine's own where they
# are new enough, and otherwise conda-forge's.

conda_packages=(
    'libvulkan-headers>=1.4.311,<1.5'
    'libvulkan-loader>=1.4.311,<1.5'
    'vulkan-validation-layers>=1.4.321,<1.5'
    'glslang>=15.3,<17'
    'spirv-tools>=2025.2'
    'mesa-lavapipe>=26.0,<27'
)
conda_prefix=$cache/vulkan-$(checksum <<<"${conda_packages[*]}")

# ---- What the machine has ----

sdk_program() { PATH=${VULKAN_SDK:+$VULKAN_SDK/bin:}$PATH command -v "$1"; }

# For score expressions. Some packages of glslang have only static libraries.
machine_has_shared_glslang() {
    local prefix
    for prefix in "${VULKAN_SDK:-/usr}" /usr/local /usr; do
        [[ -e $prefix/include/glslang/Include/glslang_c_interface.h ]] &&
            { compgen -G "$prefix/lib*/libglslang.so" || compgen -G "$prefix/lib/*/libglslang.so"; } >/dev/null &&
            return
    done
    return 1
}

# The same limits as backends/vulkan/Dependencies.cmake.
machine_has_build_tools() {
    local glslang validator
    grep -qs VK_KHR_shader_bfloat16 {"${VULKAN_SDK:-/usr}",/usr/local,/usr}/include/vulkan/vulkan_core.h &&
        machine_has_shared_glslang &&
        glslang=$(sdk_program glslang || sdk_program glslangValidator) &&
        validator=$(sdk_program spirv-val) &&
        at_least "$("$glslang" --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed -n 1p)" 15.3 &&
        at_least "$("$validator" --version | grep -oE '20[0-9]{2}\.[0-9]+' | sed -n 1p)" 2025.2
}

# Prints the file that the dynamic linker would load for a library's name.
machine_library() {
    local folder folders
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
    for folder in "${folders[@]}"; do
        [[ -e $folder/$1 ]] && echo "$folder/$1" && return
    done
    PATH=$PATH:/sbin ldconfig -p | awk -v name="$1" '$1 == name && !found++ { print $NF } END { exit !found }'
}

# manifests KIND PATTERN lists the loader's manifests of one kind.
manifests() {
    local folder folders
    IFS=: read -ra folders <<<"/etc:/etc/xdg:${XDG_DATA_DIRS:-/usr/local/share:/usr/share}"
    for folder in "${folders[@]}" "${XDG_DATA_HOME:-${HOME:-}/.local/share}" "${VULKAN_SDK:-}/share"; do
        compgen -G "$folder/vulkan/$1.d/$2" || true
    done
}

# recent_manifest KIND PATTERN VERSION prints one whose Vulkan version is at least VERSION.
recent_manifest() {
    local file
    while read -r file; do
        if at_least "$(sed -n 's/.*"api_version" *: *"\([0-9.]*\)".*/\1/p' "$file")" "$3"; then
            echo "$file"
            return
        fi
    done < <(manifests "$1" "$2")
    return 1
}

# Older releases lack cooperative matrices.
machine_lavapipe() { recent_manifest icd "lvp_icd*.json" 1.4.335; }

machine_layer() { recent_manifest explicit_layer VkLayer_khronos_validation.json 1.4.321; }

driver_is_chosen() { [[ -n ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-} ]]; }

machine_has_gpu() {
    { compgen -G '/dev/dri/renderD*' || [[ -e /dev/nvidiactl || -e /dev/dxg ]]; } >/dev/null &&
        [[ -n ${VK_ADD_DRIVER_FILES:-}$(manifests icd '*.json' | sed /lvp_icd/d) ]]
}

machine_can_run() {
    machine_library libvulkan.so.1 >/dev/null &&
        { driver_is_chosen || machine_has_gpu || machine_lavapipe >/dev/null; }
}

# ---- conda-forge ----

conda_is_ready() { [[ -e $conda_prefix/complete ]]; }

# The symbol versions of libstdc++ that the given libraries need or provide.
cxx_versions() { LC_ALL=C grep -ahoE '(GLIBCXX|CXXABI)_[0-9]+(\.[0-9]+)+' "$@"; }

# Links to what programs must find, so that the prefix's other libraries stay off their path.
expose_conda_runtime() {
    local exposed=$conda_prefix/exposed
    mkdir -p "$exposed"/{loader,cxx,layers}
    ln -s "$conda_prefix/lib/libvulkan.so.1" "$exposed/loader/"
    ln -s "$conda_prefix/lib/libstdc++.so.6" "$exposed/cxx/"
    sed -E "s|(\"library_path\" *: *\")[^\"]*(libVkLayer)|\1../../lib/\2|" \
        "$conda_prefix/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
        >"$exposed/layers/VkLayer_khronos_validation.json"
    cxx_versions "$conda_prefix"/lib/lib{VkLayer_*,vulkan_lvp,LLVM,glslang}.so* | sort -u >"$exposed/cxx-versions"
}

# need_conda REASON
need_conda() { locked "$cache/locks/vulkan" install_conda_vulkan "$1"; }

install_conda_vulkan() {
    conda_is_ready && return
    say "this machine lacks $1"
    conda_install "$conda_prefix" "${conda_packages[@]}" ||
        die "or else install a Vulkan SDK of 1.4.321 or later and, if there is no GPU, lavapipe from Mesa 26 or later"
    expose_conda_runtime
    touch "$conda_prefix/complete"
}

# ---- For the other scripts ----

need_vulkan() {
    machine_has_build_tools || need_conda "recent Vulkan headers, glslang with its shared library, or SPIRV-Tools"
    conda_is_ready || machine_can_run || need_conda "a Vulkan loader, or a GPU or recent lavapipe"
    local folder
    for folder in {"${VULKAN_SDK:-/usr}",/usr/local,/usr}/include{,/volk}; do
        [[ -e $folder/volk.c ]] && return
    done
    apt_install libvulkan-volk-dev
}

# For the engine example.
allocator_prefix=$cache/vma-3

need_memory_allocator() {
    local sdk=${VULKAN_SDK:-/usr}
    [[ -e $sdk/include/vma/vk_mem_alloc.h ]] ||
        set_up need_conda_prefix "$allocator_prefix" --no-deps 'vulkan-memory-allocator>=3.3,<4'
}

# For CMAKE_PREFIX_PATH. Empty if the machine has its own.
tools_prefix() { machine_has_build_tools || echo "$conda_prefix"; }

need_validation_layer() {
    machine_layer >/dev/null || need_conda "a recent Vulkan validation layer"
}

add_library_folder() { export LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; }

# A process holds one libstdc++. If a C++ program loads an older one first, the layer cannot load.
machine_cxx_is_too_old() {
    local library
    library=$(machine_library libstdc++.so.6) || return 1
    grep -qvxFf <(cxx_versions "$library") "$conda_prefix/exposed/cxx-versions"
}

use_vulkan() {
    local lavapipe exposed=$conda_prefix/exposed
    lavapipe=$(machine_lavapipe) || lavapipe=$(compgen -G "$conda_prefix/share/vulkan/icd.d/lvp_icd*.json") || true
    if driver_is_chosen; then
        :
    elif ! machine_has_gpu; then
        say "no GPU with a Vulkan driver found; Vulkan runs on lavapipe, on the processor"
        export VK_DRIVER_FILES=$lavapipe VK_ICD_FILENAMES=$lavapipe # the second for older loaders
    elif conda_is_ready && [[ -z $(manifests icd 'lvp_icd*.json') ]]; then
        # In case the GPU cannot be used. The library lists software devices last.
        export VK_ADD_DRIVER_FILES=${VK_ADD_DRIVER_FILES:+$VK_ADD_DRIVER_FILES:}$lavapipe
    fi
    conda_is_ready || return 0
    machine_library libvulkan.so.1 >/dev/null || add_library_folder "$exposed/loader"
    machine_layer >/dev/null || export VK_ADD_LAYER_PATH=$exposed/layers${VK_ADD_LAYER_PATH:+:$VK_ADD_LAYER_PATH}
    if machine_cxx_is_too_old; then
        add_library_folder "$exposed/cxx"
    fi
}

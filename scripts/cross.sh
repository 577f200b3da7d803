# Compiles for Windows and for Arm, and checks the libraries' symbols. Nothing is run, so nothing is optimised.

# check_symbols PRESET TRIPLET SHARED [OPTION...]
check_symbols() {
    local folder=$build_root/$1 headers=("$root"/include/omniattn/*.h)
    headers=("${headers[@]#"$root"/}")
    cmake "-DROOT=$root" "-DHEADERS=$(printf '%s;' "${headers[@]}" | sed 's/;$//')" "-DNM=$2-nm" "-DSHARED=$folder/$3" \
        "-DSTATIC=$folder/lib/libomniattn.a" "${@:4}" -P "$root/tests/interface/Symbols.cmake"
}

# NO_OLDNAMES hides the POSIX functions that mingw-w64 declares in standard headers.
cross_windows() {
    local triplet=x86_64-w64-mingw32
    set_up need_programs $triplet-g++-posix=g++-mingw-w64-x86-64-posix
    need_memory_allocator
    set_up build_variant windows all -DCMAKE_BUILD_TYPE=None '-DCMAKE_C_FLAGS=-pipe -DNO_OLDNAMES'
    check_symbols windows $triplet bin/omniattn.dll -DOBJDUMP=$triplet-objdump
    if $triplet-objdump --private-headers "$build_root/windows/bin/omniattn.exe" | grep oa_forward; then
        die "a program that links the static library exports its functions"
    fi
}

# It doubles as the build without glslang. The engine example, which needs C++, is left to Windows.
cross_aarch64() {
    local triplet=aarch64-linux-gnu
    set_up need_programs $triplet-gcc=gcc-$triplet
    [[ -e /usr/$triplet/include/stdio.h ]] || set_up apt_install libc6-dev-arm64-cross
    set_up build_variant aarch64 all -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-pipe -DOMNIATTN_VULKAN_COMPILER=OFF \
        -DOMNIATTN_VMA_DIR=
    check_symbols aarch64 $triplet lib/libomniattn.so
}

# The Python package's tests, on the library of the release build. The caller has run use_build.

full_environment=$cache/python-full-$(cat "$root"/scripts/requirements-{full,test,torch}.txt | checksum)

# PyTorch is several gigabytes, which uv installs in a fraction of pip's time.
install_full_environment() {
    local python=$full_environment/bin/python index
    [[ -e $full_environment/complete && -x $python ]] && return
    say "installing scripts/requirements-full.txt into $full_environment"
    quietly python3 -m venv --clear "$full_environment"
    quietly "$python" -m pip install --no-compile 'uv>=0.13,<0.14'
    index=${PIP_INDEX_URL:-$("$python" -m pip config get global.index-url 2>/dev/null || true)}
    quietly "$python" -m uv pip install --no-cache --system-certs ${index:+--default-index "$index"} \
        --python "$python" -r "$root/scripts/requirements-full.txt"
    touch "$full_environment/complete"
}

# It has a lock of its own, so that it may run beside a build.
need_full_environment() {
    set_up need_python_tools test # which also makes sure of Python itself
    (
        flock 9
        install_full_environment 9>&-
    ) 9>"$cache/python-lock" </dev/null >&2
}

# run_binding_tests BIN FOLDER... runs the package from the checkout.
run_binding_tests() {
    local folders=("${@:2}")
    OMNIATTN_REQUIRE=${OMNIATTN_REQUIRE:-vulkan} PYTHONPATH=$root/bindings/python \
        OMNIATTN_LIBRARY=$build_root/release/lib/libomniattn.so \
        "$1/pytest" "${folders[@]/#/$root/bindings/python/tests/}"
}

# Those that need only NumPy.
quick_python_tests() {
    run_binding_tests "$(python_tools test)" quick
}

# The rest, after need_full_environment. One builds a wheel, with the release build's shaders.
full_python_tests() {
    local prefix=
    machine_has_build_tools || prefix=$conda_prefix
    CMAKE_PREFIX_PATH=$prefix SKBUILD_CMAKE_DEFINE=OMNIATTN_SHADERS_FROM=$build_root/release \
        run_binding_tests "$full_environment/bin" full torch
}

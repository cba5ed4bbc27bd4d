# Sourced from the repository's root. Installs whatever the tests need and is not there yet.

target=${CARGO_TARGET_DIR:-$PWD/target}
venv=$target/venv
tools=$target/tools
# Mesa's device-selection layer only complains on a machine without a display.
export NODEVICE_SELECT=1

# On Debian and Ubuntu.
install_packages() {
    local package missing=() sudo=()
    for package in "$@"; do
        dpkg-query --status "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# The zarr-python that the tests compare with needs 3.12. pyenv hides the versions that are not selected.
create_venv() {
    local python
    for python in python3 python3.12 python3.13 python3.14 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python3; do
        if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
            "$python" -m venv --clear "$venv"
            return
        fi
    done
    echo "The tests need Python 3.12 or later, with its venv module." >&2
    return 1
}

# Compilers for the codecs, and the software Vulkan adapter. Other systems bring their own.
if command -v apt-get >/dev/null; then install_packages build-essential libvulkan1 mesa-vulkan-drivers; fi
"$venv/bin/pip" --version >/dev/null 2>&1 || create_venv
"$venv/bin/pip" install --quiet --requirement tests/requirements.txt
[ -x "$tools/bin/s3s-fs" ] || cargo install s3s-fs --version 0.14.1 --features binary --locked --debug --root "$tools"

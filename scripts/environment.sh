# Sourced from the checkout's root by the scripts beside it.

# Python compiles what is imported, once. Without bytecode, each of the tests' many processes would do it again.
unset PYTHONDONTWRITEBYTECODE

supported='import sys; sys.exit(sys.version_info < (3, 11))'

find_python() {
    for python in ${PYTHON:+"$PYTHON"} python3 python3.15 python3.14 python3.13 python3.12 python3.11 python; do
        if "$python" -c "$supported" 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Tocsin needs Python 3.11 or later: install it, or set PYTHON to its path." >&2
    return 1
}

# Usage: prepare_environment PURPOSE PIP_ARGUMENT...
# Makes .venv if it is missing or broken, and installs into it unless it already has what this purpose needs.
prepare_environment() {
    stamp=".venv/installed-for-$1"
    shift
    # A copied or moved environment would go on importing the checkout that it was made for.
    if ! .venv/bin/python -c "$supported" 2>/dev/null || ! grep -qsF "$(pwd -P)/.venv/" .venv/bin/pip; then
        python=$(find_python)
        echo "Making .venv with $python" >&2
        "$python" -m venv --clear "$(pwd -P)/.venv"
    fi
    wanted=$(cat pyproject.toml requirements-dev.txt | cksum)
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into .venv: $*" >&2
        .venv/bin/python -m pip install --quiet --no-compile --disable-pip-version-check "$@"
        echo "$wanted" >"$stamp"
    fi
}

prepare_for_tests() {
    prepare_environment tests -e '.[all]' -r requirements-dev.txt
}

# Sourced by local.sh and test.sh: `prepare_venv FOLDER EXTRAS` makes a virtual environment with
# the package in it, and installs again only when setup.cfg or the extras have changed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

prepare_venv() {
    local venv=$1 extras=$2 python=${PYTHON:-python3}
    local stamp="$venv/installed-$extras"
    if [ ! -x "$venv/bin/pip" ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "mca-mpi needs Python 3.11 or newer: set PYTHON to such an interpreter" >&2
            exit 2
        fi
        "$python" -m venv "$venv"
    fi
    # Byte-compiling every module would take most of the time. Python compiles those it imports.
    if ! cmp -s "$ROOT/setup.cfg" "$stamp"; then
        echo "Installing mca-mpi[$extras] into $venv" >&2
        (cd "$ROOT" && "$venv/bin/python" -m pip install --quiet --no-compile --editable ".[$extras]")
        cp "$ROOT/setup.cfg" "$stamp"
    fi
}

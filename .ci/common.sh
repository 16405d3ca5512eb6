# Sourced by each stage. A stage works in a scratch directory that is removed when it ends.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
PYTHON=$("python$(cat "$ROOT/.python-version")" -c 'import sys; print(sys.executable)')
unset PYTHONPATH MCX_SANITIZE
export UV_PYTHON_DOWNLOADS=never UV_HTTP_TIMEOUT=300

# uv creates an environment in seconds; pip takes a minute.
ensure_uv() {
    command -v uv > /dev/null && return
    "$PYTHON" -m venv "$SCRATCH/uv"
    "$SCRATCH/uv/bin/pip" install --quiet uv
    mkdir "$SCRATCH/bin"
    ln -s "$SCRATCH/uv/bin/uv" "$SCRATCH/bin"
    PATH=$SCRATCH/bin:$PATH
}

# enter_environment NAME: create an empty virtual environment, and activate it.
enter_environment() {
    ensure_uv
    uv venv --quiet --no-project --python "$PYTHON" "$SCRATCH/$1"
    source "$SCRATCH/$1/bin/activate"
}

# Move into a copy of the checkout that has nothing built, so that stages can run concurrently.
enter_copy() {
    mkdir "$SCRATCH/checkout"
    git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar -C "$ROOT" --null --ignore-failed-read -T - -c | tar -C "$SCRATCH/checkout" -x
    cd "$SCRATCH/checkout"
}

#!/usr/bin/env bash
# bash run.sh CONF... [options]   train
# bash run.sh COMMAND ...         any dcase-lgc command
# bash run.sh test [options]      run the tests
# The first use sets up .venv beside this file. $PYTHON picks the interpreter.
set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$project/.venv
version=$(<"$project/.python-version")
wanted=$(cat "$project"/{setup.cfg,constraints.txt,.python-version} <(echo "$project") | cksum)

# ONNX Runtime and h5py have no build for a later Python.
is_fit() { [[ $("$1" --version 2>/dev/null) == "Python $version."* ]]; }

if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    if ! is_fit "$venv/bin/python"; then
        export PYENV_VERSION=$version # pyenv reads .python-version only from within the project
        python=${PYTHON:-python$version}
        if ! is_fit "$python"; then
            echo "dcase-lgc needs Python $version. Install it, or name it: PYTHON=/path/to/python$version bash run.sh ..." >&2
            exit 2
        fi
        "$python" -m venv --clear "$venv" >&2
    fi
    echo "Setting up $venv, which takes a few minutes once." >&2
    "$venv/bin/python" -m pip install --quiet --constraint "$project/constraints.txt" --editable "${project}[dev]" >&2
    echo "$wanted" >"$venv/installed"
fi

case ${1:---help} in
test)
    cd "$project"
    exec "$venv/bin/python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "${@:2}"
    ;;
train | tune | evaluate | predict | compare | inspect | submit | sweep | errors | export | data | --help | --version)
    exec "$venv/bin/dcase-lgc" "${@:---help}"
    ;;
*)
    exec "$venv/bin/dcase-lgc" train "$@"
    ;;
esac

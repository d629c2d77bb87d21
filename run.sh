#!/usr/bin/env bash
# bash run.sh CONF... [options]   train
# bash run.sh COMMAND ...         any dcase-lgc command
# bash run.sh test [options]      run the tests
# The first use sets up .venv beside this file. $PYTHON picks the interpreter.
set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$project/.venv
wanted=$(cat "$project/setup.cfg" "$project/constraints.txt" <(echo "$project") | cksum)

if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "dcase-lgc needs Python 3.11 or later. Name one, as in: PYTHON=python3.11 bash run.sh ..." >&2
        exit 2
    fi
    echo "Setting up $venv, which takes a few minutes once." >&2
    "$python" -m venv "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --constraint "$project/constraints.txt" --editable "${project}[dev]" >&2
    echo "$wanted" >"$venv/installed"
fi

case ${1:---help} in
test)
    cd "$project"
    exec "$venv/bin/python" -m pytest --numprocesses auto --maxprocesses 4 "${@:2}"
    ;;
train | tune | evaluate | predict | compare | inspect | submit | sweep | errors | export | data | --help | --version)
    exec "$venv/bin/dcase-lgc" "${@:---help}"
    ;;
*)
    exec "$venv/bin/dcase-lgc" train "$@"
    ;;
esac

# shellcheck shell=bash
# Goes before a page's examples, for test_manual.py. They then run as written, on a stand-in and a mock provider.
set -euo pipefail
server=
trap stop EXIT

stop() {
    [[ -z $server ]] || { kill "$server" && wait "$server"; }
    server=
}

curl() { command curl --silent --show-error --fail-with-body "$@"; }

# Only `cargo run --release -- COMMAND`.
cargo() {
    [[ "$1 $2 $3" == "run --release --" ]]
    layad "${@:4}"
}

# `serve` replaces the last server, and returns once it is ready.
layad() {
    set -- "${@/#answerdotai\/ModernBERT-base/$STANDIN}"
    if [[ " $* " != *" --repo "* && $("$LAYAD_BIN" help "$1") == *"--repo <"* ]]; then
        set -- "$@" --repo "$STANDIN"
    fi
    if [[ $1 != serve ]]; then
        "$LAYAD_BIN" "$@"
        return
    fi
    stop
    find . -name '*.toml' -exec sed -i "s|url = \"[^\"]*\"|url = \"$PROVIDER\"|" {} +
    "$LAYAD_BIN" "$@" &
    server=$!
    until curl "http://127.0.0.1:$LAYA_PORT/health" &> /dev/null; do
        kill -0 "$server"
        sleep 0.05
    done
}


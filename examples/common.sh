# shellcheck shell=bash
# Shared by the examples. Sets CORELOG_BIN, BROKER and WORK, and cleans up at the end.
# The example's first argument, if any, is the address of a broker to use.
set -euo pipefail

ROOT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
BROKER=${1:-}
if (($# > 1)) || [[ $BROKER == -* ]]; then
    echo "usage: $0 [HOST:PORT]    Without an address, the example starts a broker of its own." >&2
    exit 2
fi

if [[ -z ${CORELOG_BIN:-} ]]; then
    cargo build --release --manifest-path "$ROOT/Cargo.toml"
    CORELOG_BIN=${CARGO_TARGET_DIR:-$ROOT/target}/release/corelog
fi

# Not /tmp, which may be a file system without direct I/O.
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/corelog/examples
mkdir -p "$CACHE"
WORK=$(mktemp -d "$CACHE/run-XXXXXX")

# Newest first, so that clients can still take leave of the broker.
clean_up() {
    local pid
    for pid in $(jobs -pr | tac); do
        kill "$pid" 2>/dev/null || true
        wait "$pid" || true
    done
    rm -rf "$WORK"
}
trap clean_up EXIT

# Repeats a command until it succeeds, for about a minute.
await() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    exit 1
}

corelog() {
    "$CORELOG_BIN" "$@" --bootstrap-server "$BROKER"
}

broker_listens() {
    BROKER=$(sed -n 's/.*listening on \(127[0-9.:]*\).*/\1/p' "$WORK/broker.log")
    if [[ -z $(jobs -pr) ]]; then
        cat "$WORK/broker.log" >&2
        exit 1
    fi
    [[ -n $BROKER ]]
}

if [[ -z $BROKER ]]; then
    touch "$WORK/broker.log"
    "$CORELOG_BIN" serve --override listeners=PLAINTEXT://127.0.0.1:0 --override "log.dirs=$WORK/data" \
        --override group.initial.rebalance.delay.ms=500 2>"$WORK/broker.log" &
    await broker_listens
    echo "Started a broker on $BROKER"
fi

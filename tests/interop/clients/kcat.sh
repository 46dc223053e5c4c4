#!/usr/bin/env bash
# kcat, behind the commands in README.md.
set -euo pipefail

readonly FORMAT='record %p %o %k %s %h\n'

case $1 in
    produce) exec kcat -P -b "$2" -t "$3" -z "$4" -K ' ' -H "codec=$4" ;;
    consume) exec kcat -C -b "$2" -t "$3" -o beginning -c "$5" -f "$FORMAT" ;;
    member)
        # kcat reports its assignment on standard error. -E keeps it running while the broker is down.
        exec stdbuf -oL kcat -E -b "$2" -f "$FORMAT" -X auto.offset.reset=earliest \
            -X auto.commit.interval.ms=200 -X heartbeat.interval.ms=500 -G "$4" "$3" \
            2> >(sed -unE -e '/: revoked:/c assigned' \
                -e '/: assigned:/{s/.*: assigned:/assigned/; s/[^ ]+ \[([0-9]+)\],?/\1/g; p; d}' -e 'w /dev/stderr')
        ;;
    *) exit 2 ;;
esac

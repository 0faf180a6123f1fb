#!/bin/sh
# expect.sh STATUS PATTERN COMMAND...: CTest alone checks either the status or the output, not both.
status=$1 pattern=$2
shift 2
output=$("$@" 2>&1)
actual=$?
printf '%s\n' "$output"
[ "$actual" -eq "$status" ] || { echo "The status is $actual, not $status."; exit 1; }
printf '%s\n' "$output" | grep -Eq -- "$pattern" || { echo "No line matches: $pattern"; exit 1; }

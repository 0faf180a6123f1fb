#!/bin/sh
# compare_digests.sh FIRST SECOND COMMAND...: the command prints the same on both instruction sets.
set -eu
first=$1 second=$2
shift 2
SWIGLU_ISA=$first "$@" >"digests.$second.expected"
SWIGLU_ISA=$second "$@" >"digests.$second"
test -s "digests.$second"
diff "digests.$second.expected" "digests.$second"

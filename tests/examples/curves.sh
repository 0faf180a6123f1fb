#!/bin/sh
# curves.sh COMMAND...: swiglu-train's CSV against PyTorch's losses, and for any thread count.
# It must also fail when it cannot write, and spare its own text.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
text="$folder/some squares.txt"
awk 'BEGIN { for (i = 1; i <= 200; i++) print i, "squared is", i * i }' >"$text"

for threads in 1 2; do
    "$@" "$text" --activation=swiglu,gelu,geglu --steps=20 --learning-rate=0.005 \
        --threads=$threads --csv "$folder/$threads.csv"
done
cmp "$folder/1.csv" "$folder/2.csv"

# The held-out loss that check_against_pytorch.py prints for PyTorch, given the same flags.
awk -F, '{ last = $NF } END { exit !(NR == 21 && (last - 1.119516) ^ 2 < 1e-8) }' "$folder/1.csv"

# bf16 has 8 bits, and its errors average out over a loss.
"$@" "$text" --activation=swiglu,gelu,geglu --steps=20 --learning-rate=0.005 --mixed-precision \
    --csv "$folder/mixed.csv"
awk -F, '{ last = $NF } END { exit !(NR == 21 && (last - 1.119516) ^ 2 < 2 ^ -16) }' \
    "$folder/mixed.csv"

for flag in --steps=1 --help --version; do
    "$@" "$text" --tokens=1024 --blocks=1 --activation=relu $flag 2>&1 >/dev/full |
        grep -q "cannot write the output"
done
if "$@" --version >/dev/full; then exit 1; fi

cp "$text" "$folder/copy"
if "$@" "$text" --steps=1 --csv "$text"; then exit 1; fi
cmp "$text" "$folder/copy"

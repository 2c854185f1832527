# shellcheck shell=bash disable=SC2154
# xz -T2 gets a file that is smaller than its default block, so one worker compresses all of it. Fix: --block-size.
# scale: too-few-threads serial; xz|lzma
# gain: 2.5
# keeps work: no
debian xz-utils
[[ -f orders.csv ]] || awk 'BEGIN { srand(1); for (i = 0; i < 140000; i++) printf "%d,customer%d,item%d,%.2f\n", i, rand() * 5000, rand() * 300, rand() * 100 }' >orders.csv
job xz -T2 --stdout --block-size="$(either 0 2200KiB)" orders.csv

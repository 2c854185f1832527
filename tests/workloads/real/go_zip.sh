# shellcheck shell=bash disable=SC2154
# Goroutines add files to one archive/zip writer, and deflate them under its mutex. Fix: deflate first, then CreateRaw.
# lock: any; archive\)?\.add|archive\.mu; go_zip\.go
# gain: 1.9
# keeps work: yes
command -v go >/dev/null || debian golang-go
built go_zip go_zip.go || go build -o go_zip "$here/go_zip.go"
[[ -f table.txt ]] || seq 40000 >table.txt
job ./go_zip "$(either inside outside)" table.txt

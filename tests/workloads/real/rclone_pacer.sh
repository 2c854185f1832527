# shellcheck shell=bash disable=SC2154
# rclone uploads small files to a WebDAV server, and its pacer lets a call through only every 10 ms. Fix: no least sleep.
# why: sleep; [Pp]acer
# gain: 24
# keeps work: yes
conda_forge rclone
if [[ ! -d notes ]]; then
    mkdir notes
    seq 100000 | split --lines 1000 - notes/
fi
export RCLONE_CONFIG=/dev/null
serve 21200 rclone serve webdav --addr 127.0.0.1:21200 :memory:
job rclone copy --webdav-url http://127.0.0.1:21200 --webdav-pacer-min-sleep "$(either 10ms 0ms)" notes :webdav:notes

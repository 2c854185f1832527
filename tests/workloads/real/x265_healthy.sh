# shellcheck shell=bash disable=SC2154
# x265 encodes a clip with its own pool of threads. A control: there is nothing to fix.
# why: none
debian x265
[[ -f clip.yuv ]] || head -c $((1280 * 720 * 3 * 150 / 2)) /dev/urandom | tr '\000-\377' '[p*64][t*64][x*64][|*]' >clip.yuv
job x265 --log-level error --no-progress --input-res 1280x720 --fps 30 --preset veryfast --frame-threads 2 --input clip.yuv --output /dev/null

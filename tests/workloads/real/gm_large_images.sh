# shellcheck shell=bash disable=SC2154
# GraphicsMagick turns and crops large photos. glibc maps each image's pixels afresh, and the kernel faults them in again.
# Fix: tell malloc to keep its memory.
# why: kernel; munmap|mmap|fault; Magick|Image|Cache
# gain: 4.4
# keeps work: no
debian graphicsmagick
[[ -f photo.ppm ]] || gm convert -size 4000x3000 gradient:red-blue -depth 8 photo.ppm
for _ in {1..9}; do
    echo 'convert photo.ppm -flip -crop 3800x2800+100+100 -flop null:'
done >commands
job env "GLIBC_TUNABLES=$(either '' glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=2000000000)" gm batch commands

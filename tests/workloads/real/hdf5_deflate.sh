# shellcheck shell=bash disable=SC2154
# Two threads write compressed HDF5 files of their own, and the library deflates under its one global lock.
# Fix: compress outside it, and write with H5Dwrite_chunk.
# lock: any; H5Dwrite|store_frame
# gain: 1.9
# keeps work: yes
debian gcc pkg-config libhdf5-dev zlib1g-dev
read -ra hdf5 < <(pkg-config --cflags --libs hdf5-serial)
built writer hdf5_deflate.c || gcc -O2 -g -Wall -Werror -pthread -o writer "$here/hdf5_deflate.c" "${hdf5[@]}" -lz
job ./writer "$(either filter direct)"

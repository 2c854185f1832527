// Stores the frames of two cameras, each in its own file and from its own thread.
#include <hdf5.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { FRAMES = 400, PIXELS = 256 * 256, LEVEL = 4 };
static int direct;

static void store_frame(hid_t file, int number, const uint16_t *pixels) {
    char name[32];
    snprintf(name, sizeof name, "frame%d", number);
    hsize_t size = PIXELS, origin = 0;
    hid_t space = H5Screate_simple(1, &size, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(layout, 1, &size);
    H5Pset_deflate(layout, LEVEL);
    // A frame is written once, so it needs no chunk cache.
    hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, 0, 0, 1);
    hid_t set = H5Dcreate2(file, name, H5T_NATIVE_UINT16, space, H5P_DEFAULT, layout, access);
    if (direct) {
        Bytef packed[PIXELS * 3];
        uLongf length = sizeof packed;
        if (compress2(packed, &length, (const Bytef *)pixels, PIXELS * 2, LEVEL) != Z_OK) abort();
        if (H5Dwrite_chunk(set, H5P_DEFAULT, 0, &origin, length, packed) < 0) abort();
    } else if (H5Dwrite(set, H5T_NATIVE_UINT16, H5S_ALL, H5S_ALL, H5P_DEFAULT, pixels) < 0) {
        abort();
    }
    H5Dclose(set);
    H5Pclose(access);
    H5Pclose(layout);
    H5Sclose(space);
}

static void *camera(void *path) {
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    uint16_t pixels[PIXELS];
    unsigned seed = 1;
    for (int frame = 0; frame < FRAMES; frame++) {
        for (int i = 0; i < PIXELS; i++) pixels[i] = 1000 + rand_r(&seed) % 32;
        store_frame(file, frame, pixels);
    }
    H5Fclose(file);
    remove(path);
    return NULL;
}

int main(int argc, char **argv) {
    direct = argc > 1 && !strcmp(argv[1], "direct");
    pthread_t left, right;
    pthread_create(&left, NULL, camera, "left.h5");
    pthread_create(&right, NULL, camera, "right.h5");
    pthread_join(left, NULL);
    pthread_join(right, NULL);
}

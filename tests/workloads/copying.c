// copying user|kernel: two threads fill buffers with a string instruction, and count them in slots
// that share a cache line. The instruction is the program's own, or the kernel's in a read.
// arch: x86_64
#define _GNU_SOURCE
#include "include/threads.h"
#include <sys/mman.h>

enum { SIZE = 64 << 10, BUFFERS = 700000, COUNTS = 100 };

static _Alignas(64) long slots[2];
static int reads;

static void *fill_buffers(void *index) {
    char *buffer = calloc(1, SIZE);
    int file = memfd_create("zeros", 0);
    CHECK(write(file, buffer, SIZE) == SIZE);
    for (int i = 0; i < BUFFERS; i++) {
        char *to = buffer;
        size_t left = SIZE;
        if (reads) CHECK(pread(file, buffer, SIZE, 0) == SIZE);
        else __asm__ volatile("rep stosb" : "+D"(to), "+c"(left) : "a"(0) : "memory");
        for (int n = 0; n < COUNTS; n++) __atomic_fetch_add(&slots[(long)index], 1, __ATOMIC_RELAXED);
    }
    return buffer;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    reads = !strcmp(argv[1], "kernel");
    long began = now_ns();
    pthread_t other = start(fill_buffers, 1);
    fill_buffers(0);
    pthread_join(other, NULL);
    fprintf(stderr, "seconds %f\n", (now_ns() - began) / 1e9);
}

// Sixteen threads queue for their address space's lock, which each holds while it drops many pages.
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static void *remap(void *unused) {
    for (;;) munmap(mmap(NULL, 8 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), 8 << 20);
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int i = 0; i < 16; i++) pthread_create(&thread, NULL, remap, NULL);
    return usleep(600000);
}

// ledger [moved]: two threads contend for one mutex in post_entry. With "moved", the program first
// swaps its code for an anonymous copy, as libraries for huge-page text do.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    long entries;
    pthread_mutex_t guard;
} ledger = {0, PTHREAD_MUTEX_INITIALIZER};

__attribute__((noipa)) static void *post_entry(void *unused) {
    for (int round = 0; round < 30; round++) {
        pthread_mutex_lock(&ledger.guard);
        usleep(2000);
        pthread_mutex_unlock(&ledger.guard);
        usleep(200);
    }
    return unused;
}

static int move_code(void) {
    extern char _init[], etext[];
    uintptr_t page = getpagesize(), from = (uintptr_t)_init & -page;
    size_t size = ((uintptr_t)etext - from + page - 1) & -page;
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, (void *)from, size);
    return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, from) == MAP_FAILED ||
           mprotect((void *)from, size, PROT_READ | PROT_EXEC) != 0;
}

int main(int count, char **arguments) {
    if (count > 1 && (strcmp(arguments[1], "moved") != 0 || move_code() != 0))
        return 1;
    if (getenv("AWAIT_GO")) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    pthread_t other;
    pthread_create(&other, NULL, post_entry, NULL);
    post_entry(NULL);
    return pthread_join(other, NULL);
}

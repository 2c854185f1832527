// Waits under a function that it generated as .NET does: in a memfd that is mapped twice.
// `map` writes a perf map for it, `dump` a jitdump file as LLVM does, and any other mode neither.
// It unmaps the code long before it ends.
// arch: x86_64
#define _GNU_SOURCE
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void pause_often(void) {
    sem_t never;
    sem_init(&never, 0, 0);
    for (int i = 0; i < 40; i++) {
        struct timespec end;
        clock_gettime(CLOCK_REALTIME, &end);
        end.tv_sec += (end.tv_nsec + 20000000) / 1000000000;
        end.tv_nsec = (end.tv_nsec + 20000000) % 1000000000;
        sem_timedwait(&never, &end);
    }
}

/* The function's first instruction is on line 7, and its call on line 9. */
static void write_dump(FILE *dump, uint64_t code) {
    const uint64_t header[] = {0x4a695444 | 1UL << 32, 40, 0, 0, 0};
    const uint64_t lines[] = {2 | 80UL << 32, 0, code, 2};
    const uint64_t load[] = {71UL << 32, 0, 0, code, code, 8, 1};
    fwrite(header, sizeof header, 1, dump);
    fwrite(lines, sizeof lines, 1, dump);
    for (uint64_t i = 0; i < 2; i++) {
        fwrite((uint64_t[]){code + 0x40 + 4 * i, 7 + 2 * i}, 16, 1, dump);
        fwrite("cart.cs", 8, 1, dump);
    }
    fwrite(load, sizeof load, 1, dump);
    fwrite("Cart::Checkout", 15, 1, dump);
    mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fileno(dump), 0);
}

int main(int argc, char **argv) {
    // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
    static const unsigned char caller[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    int file = memfd_create("doublemapper", 0);
    if (argc != 2 || ftruncate(file, 4096)) return 1;
    memcpy(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0), caller, sizeof caller);
    void *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);

    int is_dump = !strcmp(argv[1], "dump");
    char path[32];
    snprintf(path, sizeof path, is_dump ? "/tmp/jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    if (is_dump || !strcmp(argv[1], "map")) {
        FILE *description = fopen(path, "w+");
        if (is_dump) write_dump(description, (uint64_t)code);
        else fprintf(description, "%p %zx Cart::Checkout\n", code, sizeof caller);
        fclose(description);
    }
    ((void (*)(void (*)(void)))code)(pause_often);
    munmap(code, 4096);
    pause_often();
}

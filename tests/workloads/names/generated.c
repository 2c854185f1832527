// Waits under a function that it generated as .NET does: in a memfd that is mapped twice.
// `described` writes a perf map for it. `unloaded` writes none, and unmaps the code.
// arch: x86_64
#define _GNU_SOURCE
#include <semaphore.h>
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

int main(int argc, char **argv) {
    // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
    static const unsigned char caller[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    int file = memfd_create("doublemapper", 0);
    if (argc != 2 || ftruncate(file, 4096)) return 1;
    memcpy(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0), caller, sizeof caller);
    void *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);

    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    if (!strcmp(argv[1], "described")) {
        FILE *map = fopen(path, "w");
        fprintf(map, "%p %zx Cart::Checkout\n", code, sizeof caller);
        fclose(map);
    }
    ((void (*)(void (*)(void)))code)(pause_often);
    munmap(code, 4096);
    pause_often();
    unlink(path);
}

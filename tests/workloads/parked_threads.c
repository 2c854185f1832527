// parked_threads COUNT: starts so many threads that sleep until it is ended.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *rest(void *unused) {
    pause();
    return unused;
}

int main(int argc, char **argv) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_attr_setguardsize(&small, 0);
    pthread_t thread;
    for (int left = argc > 1 ? atoi(argv[1]) : 0; left > 0; left--)
        if (pthread_create(&thread, &small, rest, NULL) != 0) return 1;
    fputs("ready\n", stderr);
    rest(NULL);
}

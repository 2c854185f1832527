// cores MODE: for two seconds, either a crowd of threads fills every core and shares one lock, or
// one thread works alone.
#define _GNU_SOURCE
#include "include/threads.h"

static pthread_mutex_t totals = PTHREAD_MUTEX_INITIALIZER;
static long end;

static void compute(long rounds) { for (volatile long round = 0; round < rounds; round++) {} }

static void *work(void *unused) {
    for (long round = 0; now_ns() < end; round++) {
        compute(300000);
        pthread_mutex_lock(&totals);
        if (round % 16 == 0) usleep(100);
        pthread_mutex_unlock(&totals);
    }
    return unused;
}

int main(int, char **arguments) {
    int count = strcmp(arguments[1], "crowd") ? 1 : 32;
    pthread_t threads[count];
    end = now_ns() + 2000000000;
    for (int index = 0; index < count; index++) threads[index] = start(work, 0);
    for (int index = 0; index < count; index++) pthread_join(threads[index], 0);
}

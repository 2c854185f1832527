// scaling MODE: a fixed amount of work, on one thread for each allowed CPU.
//   even    independent work, which scales
//   serial  the main thread does most of it alone
//   shared  each thread's counter is in one cache line with the others'
//   stream  each thread reads a large array, and more often the more threads there are
//   locked  two threads take turns under a mutex, until standard input ends
#define _GNU_SOURCE
#include <sched.h>

#include "include/threads.h"

#define STEPS 200000000L
#define WORDS (4L << 20)

static int threads;
static _Alignas(64) long counters[1024];
static long *table;
static pthread_mutex_t turn_lock = PTHREAD_MUTEX_INITIALIZER;

static inline __attribute__((always_inline)) void compute(long steps) {
    for (unsigned long x = 1; steps > 0; steps--) {
        x = x * 3 + 1;
        __asm__ volatile("" : "+r"(x));
    }
}

OWN_FRAME static void load_alone(void) { compute(STEPS); }

static void *even(void *unused) {
    compute(STEPS / threads);
    return unused;
}

static void *locked(void *unused) {
    for (;; usleep(50)) {
        pthread_mutex_lock(&turn_lock);
        compute(2000000);
        pthread_mutex_unlock(&turn_lock);
    }
    return unused;
}

static void *shared(void *index) {
    for (long i = 0; i < STEPS / 10 / threads; i++) {
        __atomic_fetch_add(&counters[(long)index], 1, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

static void *stream(void *unused) {
    long sum = 0;
    for (int pass = 0; pass < 50 * threads; pass++) {
        for (long i = 0; i < WORDS; i += 8) sum += table[i];
        __asm__ volatile("" : "+r"(sum) : : "memory");
    }
    return unused;
}

int main(int count, char **arguments) {
    cpu_set_t allowed;
    CHECK(count == 2 && !sched_getaffinity(0, sizeof allowed, &allowed));
    threads = CPU_COUNT(&allowed);
    const char *mode = arguments[1];
    void *(*body)(void *) = strcmp(mode, "shared") ? even : shared;
    if (!strcmp(mode, "serial")) load_alone();
    if (!strcmp(mode, "stream")) {
        CHECK(table = malloc(WORDS * sizeof *table));
        memset(table, 1, WORDS * sizeof *table);
        body = stream;
    }
    if (!strcmp(mode, "locked")) {
        await_go();
        start(locked, 0);
        start(locked, 0);
        while (getchar() != EOF) {}
        return 0;
    }
    pthread_t ids[CPU_SETSIZE];
    for (long i = 0; i < threads; i++) ids[i] = start(body, i);
    for (long i = 0; i < threads; i++) pthread_join(ids[i], NULL);
}

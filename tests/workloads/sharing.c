// Two workers that use memory in a known way: `sharing CASE SECONDS`.
// It prints "ready" once they run, and at the end how many rounds they made in a second.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_LINE __attribute__((aligned(128)))
#define WORK __attribute__((noinline)) static void
#define BATCH 20000

struct pair {
    atomic_long hits;
    atomic_long misses;
};

struct OWN_LINE {
    atomic_long hits;
    atomic_long misses;
} stats;

struct {
    atomic_long hits OWN_LINE;
    atomic_long misses OWN_LINE;
} padded;

struct {
    atomic_long first OWN_LINE;
    atomic_long second __attribute__((aligned(64)));
} adjacent;

struct OWN_LINE {
    volatile int limit;
    char unused[44];
    volatile long updates;
} config;

struct OWN_LINE {
    atomic_long total;
    volatile long step;
} counter;

struct OWN_LINE {
    pthread_mutex_t lock;
    long balance;
} account = {PTHREAD_MUTEX_INITIALIZER, 0};

volatile long table[8] OWN_LINE = {1, 2, 3, 4, 5, 6, 7, 8};
static volatile long *heap_slots;
static struct pair *mapped;
static volatile long *mapped_words;
static double started, seconds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

WORK add_to(atomic_long *field) {
    for (int i = 0; i < BATCH; i++)
        atomic_fetch_add(field, 1); // the atomic update
}

WORK store_to(volatile long *slot) {
    for (int i = 0; i < BATCH; i++)
        *slot = i; // the plain store
}

WORK read_from(const volatile long *slot) {
    for (int i = 0; i < BATCH; i++)
        (void)*slot;
}

WORK read_limit(void) {
    for (int i = 0; i < BATCH; i++)
        (void)config.limit; // the hot read
}

WORK write_rarely(volatile long *slot) {
    usleep(10000);
    *slot = 1; // the rare write
}

WORK atomics(int side) { add_to(side ? &stats.misses : &stats.hits); }
WORK heap(int side) { store_to(&heap_slots[side]); }
WORK in_mapping(int side) { add_to(side ? &mapped->misses : &mapped->hits); }
WORK one_counter(int side) { add_to(&counter.total + 0 * side); }
WORK apart(int side) { add_to(side ? &padded.misses : &padded.hits); }
WORK next_line(int side) { add_to(side ? &adjacent.second : &adjacent.first); }
WORK read_only(int side) { read_from(&table[side]); }

WORK writer_and_reader(int side) {
    if (side)
        store_to(&config.updates);
    else
        read_limit();
}

WORK rare_writer(int side) {
    if (side)
        write_rarely(&config.updates);
    else
        read_limit();
}

WORK rare_writer_in_mapping(int side) {
    if (side)
        write_rarely(&mapped_words[5]);
    else
        read_from(&mapped_words[0]);
}

WORK counter_and_constant(int side) {
    for (int i = 0; i < BATCH; i++)
        atomic_fetch_add(&counter.total, counter.step + side);
}

WORK locked(int side) {
    for (int i = 0; i < BATCH; i++) {
        pthread_mutex_lock(&account.lock);
        account.balance += side;
        pthread_mutex_unlock(&account.lock);
    }
}

// Reads all over a gigabyte, which stays the kernel's one page of zeros.
WORK scattered(int side) {
    static volatile char ballast[1 << 30];
    static _Thread_local unsigned position;
    for (int i = 0; i < BATCH; i++) {
        position = position * 1664525 + 1013904223 + 2 * (unsigned)side;
        (void)ballast[position >> 2];
    }
}

// Each has every other tenth of a second, and leaves its last 30 ms free in case it runs late.
WORK in_turns(int side) {
    long milliseconds = (long)((now() - started) * 1000);
    if (milliseconds / 100 % 2 == side && milliseconds % 100 < 70)
        atomics(side);
}

// They hand over every 4 ms, as threads do under Python's GIL.
static struct OWN_LINE {
    sem_t is_granted;
} turn[2];

WORK in_short_turns(int side) {
    struct timespec deadline = {time(NULL) + 2, 0};
    if (sem_timedwait(&turn[side].is_granted, &deadline) != 0)
        return;
    for (double end = now() + 0.004; now() < end;)
        atomics(side);
    sem_post(&turn[!side].is_granted);
}

enum layout { THREADS, ONE_CPU, PROCESSES };

static const struct test_case {
    const char *name;
    void (*batch)(int side);
    enum layout layout;
} cases[] = {
    {"atomics", atomics, THREADS},
    {"heap", heap, THREADS},
    {"shared-memory", in_mapping, PROCESSES},
    {"writer-reader", writer_and_reader, THREADS},
    {"rare-writer", rare_writer, THREADS},
    {"rare-writer-process", rare_writer_in_mapping, PROCESSES},
    {"one-counter", one_counter, THREADS},
    {"mutex", locked, THREADS},
    {"both", counter_and_constant, THREADS},
    {"padded", apart, THREADS},
    {"next-line", next_line, THREADS},
    {"read-only", read_only, THREADS},
    {"scattered", scattered, THREADS},
    {"in-turns", in_turns, THREADS},
    {"short-turns", in_short_turns, THREADS},
    {"one-cpu", atomics, ONE_CPU},
    {"unrelated", atomics, PROCESSES},
};
static const struct test_case *chosen;
static cpu_set_t allowed;

static void pin(int nth) {
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) {
            cpu_set_t one;
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
    }
}

static void *work(void *second) {
    int side = second != NULL;
    size_t batches = 0;
    pin(chosen->layout == ONE_CPU ? 0 : side);
    pthread_setname_np(pthread_self(), side ? "second" : "first");
    for (; now() < started + seconds; batches++)
        chosen->batch(side);
    return (void *)batches;
}

// Each call gives another address.
static void map(int memory) {
    mapped = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    mapped_words = (volatile long *)mapped;
}

static void run_processes(void) {
    int memory = memfd_create("queue", 0);
    if (ftruncate(memory, 4096) != 0)
        exit(1);
    map(memory);
    pid_t child = fork();
    if (child == 0) {
        void *inherited = mapped;
        map(memory);
        munmap(inherited, 4096);
        work(&memory);
        exit(0);
    }
    printf("ready %d,%d\n", getpid(), child);
    work(NULL);
    waitpid(child, NULL, 0);
}

static void run_threads(void) {
    pthread_t threads[2];
    double batches = 0;
    for (int side = 0; side < 2; side++)
        pthread_create(&threads[side], NULL, work, side ? threads : NULL);
    printf("ready %d\n", getpid());
    for (int side = 0; side < 2; side++) {
        void *made;
        pthread_join(threads[side], &made);
        batches += (double)(size_t)made;
    }
    printf("rate %.0f\n", batches * BATCH / (now() - started));
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, argv[1]) == 0)
            chosen = &cases[i];
    if (!chosen)
        return 2;
    // Standard output is left to rperf's report.
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);
    sched_getaffinity(0, sizeof allowed, &allowed);
    heap_slots = aligned_alloc(128, 128);
    sem_init(&turn[0].is_granted, 0, 1);
    sem_init(&turn[1].is_granted, 0, 0);
    seconds = strtod(argv[2], NULL);
    started = now();
    if (chosen->layout == PROCESSES)
        run_processes();
    else
        run_threads();
    return 0;
}

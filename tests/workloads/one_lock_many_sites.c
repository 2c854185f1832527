// Locks that have no name of their own, or the same one.
//   one_lock_many_sites sites   one mutex on the heap, taken in 40 functions
//   one_lock_many_sites twins   two static mutexes that are both called guard, and an array of mutexes
//   one_lock_many_sites deadlock   three threads in a cycle, until the program exits
// flags: -pthread
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t *volatile anonymous;
static pthread_mutex_t shards[4];

// The holder sleeps, so that the others wait however many CPUs there are.
#define HOLD(lock, time) (pthread_mutex_lock(lock), usleep(time), pthread_mutex_unlock(lock), usleep(1))

#define TEN(F, d) F(d##0) F(d##1) F(d##2) F(d##3) F(d##4) F(d##5) F(d##6) F(d##7) F(d##8) F(d##9)
#define ALL(F) TEN(F, 1) TEN(F, 2) TEN(F, 3) TEN(F, 4)
#define DEFINE(n) __attribute__((noinline)) void op_##n(void) { HOLD(anonymous, 300 + n); }
#define CALL(n) op_##n();
ALL(DEFINE)

static void *serve(void *unused) {
    for (int round = 0; round < 10; round++) {
        ALL(CALL)
    }
    return unused;
}

__attribute__((noinline)) static void debit(void) {
    static pthread_mutex_t guard;
    HOLD(&guard, 400);
}

__attribute__((noinline)) static void credit(void) {
    static pthread_mutex_t guard;
    HOLD(&guard, 400);
}

static void *book(void *unused) {
    for (int round = 0; round < 300; round++) {
        if (round < 100) debit();
        else if (round < 200) credit();
        else HOLD(&shards[round / 25 % 4], 400);
    }
    return unused;
}

static pthread_barrier_t all_hold_one;

static void *entangle(void *index) {
    pthread_mutex_lock(&shards[(long)index]);
    pthread_barrier_wait(&all_hold_one);
    pthread_mutex_lock(&shards[((long)index + 1) % 3]);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[3];
    anonymous = calloc(1, sizeof *anonymous);
    if (argc != 2 || anonymous == NULL) return 2;
    void *(*job)(void *) = !strcmp(argv[1], "sites") ? serve : !strcmp(argv[1], "twins") ? book : entangle;
    pthread_barrier_init(&all_hold_one, NULL, 3);
    for (long i = 0; i < 3; i++)
        if (pthread_create(&threads[i], NULL, job, (void *)i)) return 1;
    if (job == entangle) return (int)sleep(2);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    return 0;
}

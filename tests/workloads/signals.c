// signals MODE: four threads wait on primitives that are no locks. In the first modes of the table
// they have built a lock from them, and hold it for 3 ms in use_resource. In the rest they are idle.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/file.h>

#include "include/threads.h"

enum { THREADS = 4, ROUNDS = 40 };

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER, room = PTHREAD_COND_INITIALIZER;
static sem_t connections;
static const char *path;
static int count;
static _Atomic int word, done;
static _Atomic long waited_ns;
static __thread int file;

#define GUARDED(...) do { pthread_mutex_lock(&guard); __VA_ARGS__; pthread_mutex_unlock(&guard); } while (0)
#define AWAIT(condition, on) while (!(condition)) pthread_cond_wait(on, &guard)
#define INLINED static inline __attribute__((always_inline))

struct ticket { pthread_cond_t called; struct ticket *next; int is_called; };
static struct ticket *first, *last;

INLINED void queue_up(void) {
    struct ticket own = {PTHREAD_COND_INITIALIZER, 0, 0};
    pthread_mutex_lock(&guard);
    if (count++) {
        *(first ? &last->next : &first) = &own, last = &own;
        AWAIT(own.is_called, &own.called);
    }
    first = own.is_called ? own.next : 0, last = first ? last : 0;
    pthread_mutex_unlock(&guard);
}

INLINED void lock_range(short type) {
    struct flock range = {.l_type = type, .l_len = 1};
    CHECK(!fcntl(file, F_OFD_SETLKW, &range));
}

#define TURN(name, acquire, release) \
    OWN_FRAME void use_resource_##name(void) { \
        long since = now_ns(); \
        acquire; \
        waited_ns += now_ns() - since; \
        usleep(3000); \
        release; \
    } \
    static void name(long) { for (int round = 0; round < ROUNDS; round++) use_resource_##name(), usleep(300); }

TURN(semaphore, sem_wait(&connections), sem_post(&connections))
TURN(condvar, GUARDED(AWAIT(!count, &changed); count++), GUARDED(count--; pthread_cond_signal(&changed)))
TURN(broadcast, GUARDED(AWAIT(!count, &changed); count++), GUARDED(count--; pthread_cond_broadcast(&changed)))
TURN(tickets, queue_up(), GUARDED(if (--count) first->is_called = 1, pthread_cond_signal(&first->called)))
TURN(futex, while (word++) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, word = 1, 0),
     word = 0; syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1))
TURN(whole_file, CHECK(!flock(file, LOCK_EX)), CHECK(!flock(file, LOCK_UN)))
TURN(range, lock_range(F_WRLCK), lock_range(F_UNLCK))

OWN_FRAME void produce(void) { GUARDED(AWAIT(count < 2, &room); count++; pthread_cond_signal(&changed)); }
OWN_FRAME void consume(void) { GUARDED(AWAIT(count, &changed); count--; pthread_cond_signal(&room)); }

// The producer is the slower side for the first half, and the consumers for the second.
static void pipeline(long index) {
    for (int round = 0; round < ROUNDS * (index ? 1 : THREADS - 1); round++) {
        if (index) consume(), usleep(round < ROUNDS / 2 ? 100 : 9000);
        else produce(), usleep(round < ROUNDS * (THREADS - 1) / 2 ? 3000 : 100);
    }
}

// Each thread in turn is the slowest.
static void barrier(long index) {
    static int phase;
    for (int round = 0; round < ROUNDS; round++) {
        usleep(round % THREADS == index ? 9000 : 3000);
        GUARDED(if (++count == THREADS) count = 0, phase++, pthread_cond_broadcast(&changed); AWAIT(phase > round, &changed));
    }
}

// A pool at rest, whose workers pass each rare wake-up on, as those of a work-stealing pool do.
static void relay(long index) {
    for (int round = 0; !index && round < 12; round++) {
        usleep(40000);
        GUARDED(count = THREADS - 1; pthread_cond_signal(&changed));
    }
    if (!index) GUARDED(done = 1; pthread_cond_broadcast(&changed));
    while (!done) {
        GUARDED(AWAIT(count || done, &changed); if (--count > 0) pthread_cond_signal(&changed));
        usleep(300);
    }
}

// One worker waits for events, and hands that duty on whenever it has one.
static void followers(long) {
    int events = epoll_create1(0);
    struct epoll_event event;
    for (int round = 0; round < ROUNDS / 4; round++) {
        sem_wait(&connections);
        epoll_wait(events, &event, 1, 20);
        sem_post(&connections);
        usleep(300);
    }
}

OWN_FRAME void submit_task(void) { GUARDED(count++; pthread_cond_signal(&changed)); }

// Each task's last act but one is to submit the next.
static void tasks(long index) {
    static _Atomic int left = 4 * ROUNDS;
    if (!index) submit_task();
    for (;;) {
        GUARDED(AWAIT(count || done, &changed); count--);
        if (done) return;
        usleep(3000);
        if (--left) submit_task();
        else GUARDED(done = 1; pthread_cond_broadcast(&changed));
        usleep(300);
    }
}

#define MODE(name) {#name, name}
static const struct { const char *name; void (*body)(long); } *mode, modes[] = {
    MODE(semaphore), MODE(condvar), MODE(broadcast), MODE(tickets), MODE(futex), MODE(whole_file), MODE(range),
    MODE(pipeline), MODE(barrier), MODE(relay), MODE(followers), MODE(tasks),
};

static void *run(void *index) {
    CHECK(!path || (file = open(path, O_RDWR | O_CREAT, 0600)) >= 0);
    mode->body((long)index);
    return 0;
}

int main(int, char **arguments) {
    pthread_t threads[THREADS];
    for (mode = modes; strcmp(mode->name, arguments[1]);) mode++;
    path = arguments[2];
    sem_init(&connections, 0, 1);
    for (long index = 0; index < THREADS; index++) threads[index] = start(run, index);
    for (long index = 0; index < THREADS; index++) pthread_join(threads[index], 0);
    fprintf(stderr, "waited_ns %ld\n", waited_ns);
}

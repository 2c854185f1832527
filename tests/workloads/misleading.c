// misleading MODE: locks whose nearest frame, last reader or address tells the wrong story.
// flags: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>

#include "include/threads.h"

enum { THREADS = 4, ROUNDS = 30 };

static pthread_mutex_t *cache, *journal;
static _Atomic int done;

static void run(void *(*body)(void *), long count) {
    pthread_t threads[2 * THREADS];
    for (long index = 0; index < count; index++) threads[index] = start(body, index);
    for (long index = 0; index < count; index++) pthread_join(threads[index], 0);
}

// Two unrelated locks are taken through one pair of functions, whose names do not give them away.
OWN_FRAME void grab(pthread_mutex_t *lock) { CHECK(!pthread_mutex_lock(lock)); }
OWN_FRAME void let_go(pthread_mutex_t *lock) { if (pthread_mutex_unlock(lock)) abort(); }
OWN_FRAME void cache_lookup(void) { grab(cache), usleep(2400), let_go(cache), usleep(100); }
OWN_FRAME void log_append(void) { grab(journal), usleep(2000), let_go(journal), usleep(100); }

static void *wrappers(void *index) {
    for (int round = 0; round < ROUNDS; round++) (long)index % 2 ? cache_lookup() : log_append();
    return 0;
}

// One line is reached by two ways, of which the first has three times the waits.
OWN_FRAME void update(void) { pthread_mutex_lock(cache), usleep(2000), pthread_mutex_unlock(cache), usleep(100); }
OWN_FRAME void often(void) { for (int round = 0; round < 3; round++) update(); done = 0; }
OWN_FRAME void seldom(void) { update(), done = 0; }

static void *two_callers(void *unused) {
    for (int round = 0; round < ROUNDS / 2; round++) often(), seldom();
    return unused;
}

// The writer waits for long_reader, though short_reader is mostly the last to leave.
static pthread_rwlock_t routes = PTHREAD_RWLOCK_INITIALIZER;
OWN_FRAME void long_reader(void) { pthread_rwlock_rdlock(&routes), usleep(10000), pthread_rwlock_unlock(&routes), usleep(3000); }
OWN_FRAME void short_reader(void) { pthread_rwlock_rdlock(&routes), usleep(200), pthread_rwlock_unlock(&routes), usleep(300); }

static void *readers(void *index) {
    while (index && !done) (long)index == 1 ? long_reader() : short_reader();
    for (int round = 0; !index && round < 2 * ROUNDS; round++) pthread_rwlock_wrlock(&routes), pthread_rwlock_unlock(&routes), usleep(1000);
    done = 1;
    return 0;
}

// The same bytes are first a mutex, and then a semaphore that is waited for much longer.
OWN_FRAME void *use_mutex(void *unused) {
    for (int round = 0; round < 5; round++) pthread_mutex_lock(cache), usleep(1000), pthread_mutex_unlock(cache), usleep(100);
    return unused;
}

OWN_FRAME void *await_signal(void *index) {
    if (index) usleep(200000), sem_post((sem_t *)cache);
    else sem_wait((sem_t *)cache);
    return 0;
}

// All waiters wake at once, and each then keeps the mutex for 20 ms: 20 + 40 + 60 ms of waiting.
OWN_FRAME void *after_broadcast(void *index) {
    static pthread_cond_t go = PTHREAD_COND_INITIALIZER;
    if (!index) usleep(200000);
    pthread_mutex_lock(cache);
    if (!index && ++done) pthread_cond_broadcast(&go);
    while (!done) pthread_cond_wait(&go, cache);
    usleep(20000);
    pthread_mutex_unlock(cache);
    return 0;
}

static void load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    void *body = dlsym(library, "contend");
    fprintf(stderr, "%p\n", body);
    run(body, THREADS);
    CHECK(!dlclose(library));
}

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    cache = calloc(1, 64), journal = calloc(1, 64);
    if (!strcmp(mode, "wrappers")) run(wrappers, 2 * THREADS);
    if (!strcmp(mode, "two-callers")) run(two_callers, THREADS);
    if (!strcmp(mode, "readers")) run(readers, THREADS);
    if (!strcmp(mode, "reuse")) run(use_mutex, THREADS), sem_init((sem_t *)cache, 0, 0), run(await_signal, 2);
    if (!strcmp(mode, "broadcast")) run(after_broadcast, THREADS);
    // The threads' stacks are mapped first, so that both libraries get one address.
    if (!strcmp(mode, "plugins")) run(use_mutex, THREADS);
    for (int index = 2; index < count; index++) load(arguments[index]);
}

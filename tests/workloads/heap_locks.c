// Threads contend for locks that have no symbol: on the heap, behind a wrapper, and on a stack.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noipa))

typedef struct {
    long hits;
    pthread_mutex_t entries;
    pthread_rwlock_t routes;
    pthread_mutex_t *stripes;
} Cache;

typedef struct {
    Cache *cache;
    pthread_mutex_t turn;
    void *untyped;
} Job;

// Only its callers know what the lock is part of.
OWN_FRAME static void enter(void *lock) {
    if (pthread_mutex_lock(lock) != 0)
        abort();
}

OWN_FRAME static void hold(void *lock) {
    enter(lock);
    usleep(1000);
    pthread_mutex_unlock(lock);
    usleep(100);
}

OWN_FRAME static void reroute(Cache *cache) {
    pthread_rwlock_wrlock(&cache->routes);
    usleep(1000);
    pthread_rwlock_unlock(&cache->routes);
    usleep(100);
}

OWN_FRAME static void look_up(Cache *cache, int stripe) {
    for (int round = 0; round < 15; round++)
        hold(&cache->entries);
    for (int round = 0; round < 15; round++)
        hold(&cache->stripes[stripe]);
}

static void *work(void *argument) {
    Job *job = argument;
    look_up(job->cache, 2);
    for (int round = 0; round < 15; round++)
        reroute(job->cache);
    for (int round = 0; round < 15; round++)
        hold(&job->turn);
    for (int round = 0; round < 15; round++)
        hold(job->untyped);
    return NULL;
}

int main(void) {
    Job job = {calloc(1, sizeof(Cache)), PTHREAD_MUTEX_INITIALIZER, calloc(1, sizeof(pthread_mutex_t))};
    job.cache->stripes = calloc(4, sizeof(pthread_mutex_t));
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, work, &job);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

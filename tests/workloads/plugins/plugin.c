// A library whose one lock has the name given with -DLOCK, and is held for -DHOLD_US.
// flags: -shared -fPIC
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t LOCK = PTHREAD_MUTEX_INITIALIZER;

void *contend(void *unused) {
    for (int round = 0; round < 5; round++) pthread_mutex_lock(&LOCK), usleep(HOLD_US), pthread_mutex_unlock(&LOCK), usleep(100);
    return unused;
}

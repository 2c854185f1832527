// unfair_lock PID: one thread keeps a lock for its whole share of the work and ends process PID, and
// then the other runs alone under the lock. Without an argument it is that process, and only spins.
#define _GNU_SOURCE
#include "include/threads.h"
#include <signal.h>

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t neighbour;

OWN_FRAME static void price(void) {
    for (long end = now_ns() + 600000000; now_ns() < end;)
        for (volatile int i = 0; i < 20000; i++) {}
}

static void *post(void *unused) {
    pthread_mutex_lock(&ledger_lock);
    price();
    if (neighbour > 0) CHECK(!kill(neighbour, SIGKILL));
    neighbour = 0;
    CHECK(!pthread_mutex_unlock(&ledger_lock));
    return unused;
}

int main(int argc, char **argv) {
    while (argc < 2) price();
    neighbour = atoi(argv[1]);
    pthread_t first = start(post, 0), second = start(post, 0);
    CHECK(!pthread_join(first, NULL) && !pthread_join(second, NULL));
}

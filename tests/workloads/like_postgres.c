// Waits as a PostgreSQL backend does, after writing down what for: 200 ms on a semaphore for a
// lightweight lock, 400 ms in epoll for a heavyweight one, and 300 ms in epoll for its client.
#define _GNU_SOURCE
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "include/threads.h"

static volatile unsigned event;
volatile unsigned *my_wait_event_info = &event;

static void backend(sem_t *own) {
    sigset_t latch;
    sigemptyset(&latch), sigaddset(&latch, SIGURG), sigprocmask(SIG_BLOCK, &latch, 0);
    struct epoll_event ready = {.events = EPOLLIN};
    int events = epoll_create1(0), nothing = epoll_create1(0);
    CHECK(!epoll_ctl(events, EPOLL_CTL_ADD, signalfd(-1, &latch, 0), &ready));
    event = 0x01000008, sem_wait(own);
    event = 0x03000005, epoll_wait(events, &ready, 1, -1);
    event = 0x06000000, epoll_wait(nothing, &ready, 1, 300);
    _exit(0);
}

OWN_FRAME void flush_log(int pid, sem_t *waiter) { await_state(pid, 'S'), usleep(200000), CHECK(!sem_post(waiter)); }
OWN_FRAME void commit(int pid) { usleep(400000), CHECK(!kill(pid, SIGURG)); }

int main(void) {
    sem_t *own = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(own, 1, 0);
    await_go();
    int pid = fork();
    if (!pid) backend(own);
    flush_log(pid, own), commit(pid), wait(0);
}

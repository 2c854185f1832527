// wakers MILLISECONDS FOLDER: each thread waits for one thing again and again, and is named after it.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAUSE_US 5000
#define CHECK(condition) ((condition) ? (void)0 : abort())

static sem_t posted, never;
static int empty[2], full[2], polled[2], client, accepted, quiet;
static char block[1 << 16];

// Each does more than post, or it would be taken for a part of the semaphore.
__attribute__((noinline)) static void post_from_left(void) { CHECK(sem_post(&posted) == 0 && getpid()); }
__attribute__((noinline)) static void post_from_right(void) { CHECK(sem_post(&posted) == 0 && gettid()); }

static void waker(void) {
    post_from_left();
    usleep(PAUSE_US);
    post_from_right();
    CHECK(write(empty[1], block, 1) == 1 && write(polled[1], block, 1) == 1);
    CHECK(read(full[0], block, sizeof block) > 0);
    usleep(PAUSE_US);
}

static void semaphore(void) { sem_wait(&posted); }
static void reader(void) { CHECK(read(empty[0], block, 1) == 1); }
static void writer(void) { CHECK(write(full[1], block, sizeof block) > 0); }
static void server(void) { CHECK(read(accepted, block, 1) == 1); }

static void poll_two(void) {
    struct pollfd files[] = {{polled[0], POLLIN, 0}, {polled[0], POLLIN, 0}};
    CHECK(poll(files, 2, -1) > 0 && read(polled[0], block, 1) == 1);
}

static void poll_one(void) { poll(&(struct pollfd){client, POLLIN, 0}, 1, PAUSE_US / 1000); }

// A socket's timeout is on the timer wheel.
static void wheel(void) { CHECK(read(quiet, block, 1) < 0); }

static void lock_trier(void) {
    int file = open("held.lock", O_RDONLY);
    CHECK(flock(file, LOCK_EX | LOCK_NB) < 0 && close(file) == 0);
    usleep(PAUSE_US);
}

// The main thread has it stopped and continued, so the kernel restarts these calls.
static void restarted_poll(void) { poll((struct pollfd[]){{-1, 0, 0}, {-1, 0, 0}}, 2, 600000); }
static void restarted_wait(void) { sem_timedwait(&never, &(struct timespec){time(NULL) + 600, 0}); }

static struct job {
    const char *name;
    void (*step)(void);
} jobs[] = {
#define JOB(step) {#step, step}
    JOB(waker), JOB(semaphore), JOB(reader), JOB(writer), JOB(server), JOB(poll_two), JOB(poll_one),
    JOB(wheel), JOB(lock_trier), JOB(restarted_poll), JOB(restarted_wait),
};

static void *repeat(void *argument) {
    struct job *job = argument;
    pthread_setname_np(pthread_self(), job->name);
    for (;;) job->step();
    return NULL;
}

static void connect_to_self(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &length) == 0);
    client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, (void *)&address, length) == 0);
    accepted = accept(listener, NULL, NULL);
    quiet = socket(AF_INET, SOCK_DGRAM, 0);
    struct timeval timeout = {0, PAUSE_US};
    CHECK(setsockopt(quiet, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
}

static void stop_and_continue(void) {
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        kill(parent, SIGSTOP);
        usleep(10 * PAUSE_US);
        _exit(kill(parent, SIGCONT));
    }
    waitpid(child, NULL, 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && chdir(argv[2]) == 0);
    CHECK(flock(open("held.lock", O_CREAT | O_RDONLY, 0600), LOCK_EX) == 0);
    CHECK(pipe(empty) == 0 && pipe(full) == 0 && pipe(polled) == 0);
    sem_init(&posted, 0, 0);
    sem_init(&never, 0, 0);
    connect_to_self();
    pthread_t thread;
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) pthread_create(&thread, NULL, repeat, &jobs[i]);
    int rounds = atoi(argv[1]) * 1000 / PAUSE_US;
    for (int round = 0; round < rounds; round++) {
        CHECK(write(client, block, 1) == 1);
        usleep(PAUSE_US);
        if (round == rounds / 2) stop_and_continue();
    }
}

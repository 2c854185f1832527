// service TROUBLE [unix]: an event loop with one known cause of slow requests, and a forked client
// that prints its own count and times as JSON. Watch it with --no-children.
#define _GNU_SOURCE
#include "include/threads.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { CLIENTS = 4, EACH = 200, ALL = CLIENTS * EACH, TROUBLE_EVERY = 200, MOST_FILES = 64 };
static const long MS = 1000000;

static const char *trouble;
static struct sockaddr_storage address;
static socklen_t address_size = sizeof address;
static int connections[CLIENTS], requests_each = EACH, log_file, trouble_pipe[2];
static long took[ALL];
static pthread_mutex_t catalog_lock = PTHREAD_MUTEX_INITIALIZER;

static int is(const char *name) { return !strcmp(trouble, name); }

// A macro, so that the time is its user's own.
#define burn(ns) \
    for (long end = now_ns() + (ns); now_ns() < end;) \
        for (volatile int i = 0; i < 20000; i++) {}

static void use_first_cpu(void) {
    cpu_set_t cpus;
    int first = 0;
    CHECK(!sched_getaffinity(0, sizeof cpus, &cpus));
    while (!CPU_ISSET(first, &cpus)) first++;
    CPU_ZERO(&cpus);
    CPU_SET(first, &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
}

static int connected(void) {
    int peer = socket(address.ss_family, SOCK_STREAM, 0);
    CHECK(!connect(peer, (void *)&address, address_size));
    return peer;
}

static void *ask(void *client) {
    if (getenv("HALF_LOAD") && (long)client % 2) return NULL;
    for (long i = 0, own = (long)client; i < requests_each; i++, usleep(3000)) {
        char bytes[2] = "?";
        long began = now_ns();
        int peer = is("backlog") ? connected() : connections[own];
        CHECK(write(peer, bytes, 1) == 1 && recv(peer, bytes, 2, MSG_WAITALL) == 2);
        took[own * requests_each + i] = now_ns() - began;
        if (is("backlog")) close(peer);
    }
    return NULL;
}

static int by_length(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static void run_clients(void) {
    pthread_t clients[CLIENTS];
    int count = CLIENTS * requests_each;
    for (int i = 0; i < CLIENTS && !is("backlog"); i++) connections[i] = connected();
    await_go();
    for (long i = 0; i < CLIENTS; i++) clients[i] = start(ask, i);
    for (int i = 0; i < CLIENTS; i++) pthread_join(clients[i], NULL);
    qsort(took, count, sizeof *took, by_length);
    printf("{\"count\": %d, \"max_ns\": %ld}\n", count, took[count - 1]);
    exit(0);
}

OWN_FRAME static void rebuild_index(void) { burn(150 * MS); }
OWN_FRAME static void flush_log(void) { CHECK(!fdatasync(log_file)); }
OWN_FRAME static void take_a_nap(void) { CHECK(!usleep(200000)); }

OWN_FRAME static void make_thumbnail(void) {
    CHECK(signal(SIGCHLD, SIG_DFL) != SIG_ERR && !system("exec sleep 0.2"));
}

OWN_FRAME static void take_snapshot(void) {
    pid_t child = fork();
    if (!child) _exit(0);
    CHECK(child > 0);
}

OWN_FRAME static void refresh_catalog(void) {
    pthread_mutex_lock(&catalog_lock);
    usleep(300000);
    CHECK(!pthread_mutex_unlock(&catalog_lock));
}

static void dirty_the_log(void) {
    static char block[1 << 20];
    for (int i = 0; i < 64; i++) CHECK(pwrite(log_file, block, sizeof block, i * sizeof block) > 0);
}

static void *make_trouble(void *unused) {
    for (char byte; read(trouble_pipe[0], &byte, 1) == 1;) {
        if (is("lock")) refresh_catalog();
        if (is("quota")) rebuild_index();
        if (is("neighbour")) burn(200 * MS);
    }
    return unused;
}

OWN_FRAME static void answer(int peer) {
    pthread_mutex_lock(&catalog_lock);
    pthread_mutex_unlock(&catalog_lock);
    if (is("neighbour")) burn(MS / 4);
    if (is("nagle")) CHECK(write(peer, "o", 1) == 1 && write(peer, "k", 1) == 1);
    else CHECK(write(peer, "ok", 2) == 2);
}

static void between_requests(void) {
    if (is("callback")) rebuild_index();
    if (is("fsync")) flush_log();
    if (is("fork")) take_snapshot();
    if (is("backlog")) take_a_nap();
    CHECK(write(trouble_pipe[1], "!", 1) == 1);
}

static void serve(int listener) {
    struct pollfd files[MOST_FILES] = {{listener, POLLIN, 0}};
    long count = 1, served = 0, parked_until = 0;
    for (int parked = -1;;) {
        CHECK(poll(files, count, parked < 0 ? -1 : 20) >= 0);
        if (parked >= 0 && now_ns() > parked_until) answer(parked), parked = -1;
        for (int i = count - 1; i > 0; i--) {
            char byte;
            if (!files[i].revents) continue;
            if (read(files[i].fd, &byte, 1) != 1) {
                close(files[i].fd);
                files[i] = files[--count];
                continue;
            }
            int is_time = ++served % TROUBLE_EVERY == TROUBLE_EVERY / 2;
            if (is_time && is("long-poll") && parked < 0) {
                parked = files[i].fd, parked_until = now_ns() + 200 * MS;
                continue;
            }
            if (is_time && is("child")) make_thumbnail();
            answer(files[i].fd);
            if (is_time) between_requests();
        }
        if (files[0].revents && count < MOST_FILES)
            files[count++] = (struct pollfd){accept(listener, NULL, NULL), POLLIN, 0};
    }
}

// Many page tables and no memory: every page is the zero page.
static void map_a_large_heap(void) {
    size_t size = 16UL << 30;
    char *heap = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(heap != MAP_FAILED);
    madvise(heap, size, MADV_NOHUGEPAGE);
    heap[0] = 1;
    CHECK(!madvise(heap, size, MADV_POPULATE_READ));
}

int main(int argc, char **argv) {
    trouble = argc > 1 ? argv[1] : "none";
    if (is("nagle") || is("backlog")) requests_each = 30;
    // A unix socket that is bound to no name gets one.
    struct sockaddr_in own = {argc > 2 ? AF_UNIX : AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(own.sin_family, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&own, argc > 2 ? sizeof own.sin_family : sizeof own));
    CHECK(!listen(listener, is("backlog") ? 1 : 16) && !pipe(trouble_pipe));
    CHECK(!getsockname(listener, (void *)&address, &address_size));
    if (is("fork")) map_a_large_heap();
    if (is("fsync")) log_file = open("log", O_WRONLY | O_CREAT, 0600), dirty_the_log();
    signal(SIGCHLD, SIG_IGN);
    if (!fork()) run_clients();
    if (is("neighbour")) {
        use_first_cpu();
        if (!fork()) call_me("noisy"), make_trouble(NULL);
        CHECK(!setpriority(PRIO_PROCESS, 0, 19));
    } else {
        start(make_trouble, 0);
    }
    serve(listener);
}

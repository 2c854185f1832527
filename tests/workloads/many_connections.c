// many_connections OPEN ROUNDS: in each round, a thread opens OPEN connections to this process, asks
// once on each and closes them all. Another thread answers. The first round waits for a line of input.
#define _GNU_SOURCE
#include "include/threads.h"
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

static int listener;

static void *serve(void *unused) {
    int events = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.fd = listener}};
    CHECK(!epoll_ctl(events, EPOLL_CTL_ADD, listener, &event));
    for (char byte;;) {
        if (epoll_wait(events, &event, 1, -1) != 1) continue;
        if (event.data.fd == listener) {
            event.data.fd = accept(listener, NULL, NULL);
            CHECK(!epoll_ctl(events, EPOLL_CTL_ADD, event.data.fd, &event));
        } else if (read(event.data.fd, &byte, 1) != 1 || write(event.data.fd, &byte, 1) != 1) {
            close(event.data.fd);
        }
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int open = atoi(argv[1]), *peers = calloc(open, sizeof(int));
    struct rlimit files = {3 * open + 64, 3 * open + 64};
    if (setrlimit(RLIMIT_NOFILE, &files)) return fputs("too few files\n", stderr) < 0;
    // A unix socket that is bound to no name gets one, and needs no free port for a connection.
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t size = sizeof address;
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&address, sizeof(sa_family_t)) && !listen(listener, 128));
    pthread_t server;
    CHECK(!getsockname(listener, (void *)&address, &size) && !pthread_create(&server, NULL, serve, NULL));
    fputs("ready for files\n", stderr), getchar();
    for (int rounds = atoi(argv[2]); rounds--;) {
        char byte = '?';
        for (int i = 0; i < open; i++) CHECK(!connect(peers[i] = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, size));
        for (int i = 0; i < open; i++) CHECK(write(peers[i], &byte, 1) == 1 && read(peers[i], &byte, 1) == 1);
        for (int i = 0; i < open; i++) close(peers[i]);
    }
}

// socket_calls MODE: two requests, which the server takes with one of the rarer system calls.
// The process that is watched is the server, except in the mode `named-client`. The other is its child.
#define _GNU_SOURCE
#include "include/threads.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/un.h>

static const char *mode;
static int is(const char *name) { return !strcmp(mode, name); }

static void serve(int peer) {
    int through[2];
    char byte;
    CHECK(!pipe(through));
    for (int i = 0; i < 2; i++) {
        if (is("empty-read")) {
            CHECK(recv(peer, &byte, 1, MSG_PEEK) == 1);
            usleep(200000);
            CHECK(recv(peer, &byte, 0, 0) == 0);
        }
        CHECK(read(peer, &byte, 1) == 1);
        if (is("splice")) CHECK(splice(peer, NULL, through[1], NULL, 1, 0) == 1);
        if (is("named-client")) usleep(400000);
        if (is("more")) CHECK(send(peer, "a", 1, MSG_MORE) == 1 && send(peer, "b", 1, MSG_MORE) == 1);
        CHECK(write(peer, "abc", is("more") ? 1 : 3) > 0);
    }
}

static void ask(int peer) {
    char reply[3];
    for (int i = 0; i < 2; i++) {
        CHECK(write(peer, "?", 1) == 1);
        if (is("splice")) usleep(5000), CHECK(write(peer, "!", 1) == 1);
        CHECK(recv(peer, reply, 3, MSG_WAITALL) == 3);
        if (!is("named-client")) usleep(300000);
    }
    puts("done");
    fflush(stdout);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    mode = argv[1];
    int is_unix = is("named-client"), on = 1;
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    struct sockaddr_in own = {is_unix ? AF_UNIX : AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(own.sin_family, SOCK_STREAM, 0);
    CHECK(!bind(listener, (void *)&own, is_unix ? sizeof own.sin_family : sizeof own));
    CHECK(!listen(listener, 1) && !getsockname(listener, (void *)&address, &size));
    if ((fork() == 0) == is_unix) {
        serve(accept(listener, NULL, NULL));
    } else {
        int peer = socket(own.sin_family, SOCK_STREAM, 0);
        close(listener);
        // The kernel then gives the client an address.
        if (is_unix) CHECK(!setsockopt(peer, SOL_SOCKET, SO_PASSCRED, &on, sizeof on));
        CHECK(!connect(peer, (void *)&address, size));
        await_go();
        ask(peer);
    }
    return pause();
}

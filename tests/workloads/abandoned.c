// A server reads one request and hangs. Its client, a child, gives up after 300 ms.
// The argument says how: `close`, `reset`, or `stay`. With `late` it closes, and then gets a reply.
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(it) ((it) ? (void)0 : (perror(#it), exit(1)))

static int listener, is_late;

static void *hang_on_a_request(void *unused) {
    char request;
    printf("ready %ld\n", syscall(SYS_gettid));
    fflush(stdout);
    int peer = accept(listener, NULL, NULL);
    CHECK(read(peer, &request, 1) == 1);
    if (is_late) usleep(400000), send(peer, "!", 1, MSG_NOSIGNAL);
    for (;;) usleep(900000);
    return unused;
}

int main(int argc, char **argv) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t length = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(argc == 2 && bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &length) == 0);
    is_late = !strcmp(argv[1], "late");
    if (fork()) {
        pthread_t server;
        CHECK(pthread_create(&server, NULL, hang_on_a_request, NULL) == 0);
        return pthread_join(server, NULL);
    }
    getchar();
    int client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, (void *)&address, length) == 0 && write(client, "?", 1) == 1);
    usleep(300000);
    struct linger linger = {!strcmp(argv[1], "reset"), 0};
    CHECK(setsockopt(client, SOL_SOCKET, SO_LINGER, &linger, sizeof linger) == 0);
    if (strcmp(argv[1], "stay")) close(client);
    usleep(is_late ? 400000 : 50000);
    puts("gave up");
    fflush(stdout);
    return pause();
}

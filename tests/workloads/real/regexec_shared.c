// Adds up the sizes in an access log, on two threads.
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 2, LINES = 160000 };
static const char FORMAT[] = "^([0-9.]+) - ([a-z]+) \"(GET|POST) ([^ ]+) HTTP/1.[01]\" ([0-9]{3}) ([0-9]+)$";

static long parse_line(const regex_t *format, const char *line) {
    regmatch_t fields[7];
    if (regexec(format, line, 7, fields, 0)) abort();
    return atol(line + fields[6].rm_so);
}

static void *sum_sizes(void *format) {
    long bytes = 0;
    for (int i = 0; i < LINES; i++) {
        char line[128];
        snprintf(line, sizeof line, "10.0.%d.%d - guest \"GET /shop/items/%d/reviews HTTP/1.1\" 200 %d", i % 7, i % 251, i, i % 9000);
        bytes += parse_line(format, line);
    }
    printf("%ld\n", bytes);
    return NULL;
}

int main(int argc, char **argv) {
    int own = argc > 1 && !strcmp(argv[1], "own");
    regex_t formats[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < (own ? THREADS : 1); i++)
        if (regcomp(&formats[i], FORMAT, REG_EXTENDED)) abort();
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, sum_sizes, &formats[own ? i : 0]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

// Two threads deadlock (A-B, B-A) at once; an alarm ends the program with status 0 after 2 s.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER, small = PTHREAD_MUTEX_INITIALIZER;
static void brief(void) { pthread_mutex_lock(&small); usleep(2000); pthread_mutex_unlock(&small); }
static void *one(void *p) { brief(); pthread_mutex_lock(&a); usleep(5000); pthread_mutex_lock(&b); return p; }
static void *two(void *p) { brief(); pthread_mutex_lock(&b); usleep(5000); pthread_mutex_lock(&a); return p; }
static void end(int s) { _exit(0); }
int main(void) { pthread_t x, y; signal(SIGALRM, end); alarm(2); pthread_create(&x, 0, one, 0); pthread_create(&y, 0, two, 0); pthread_join(x, 0); }

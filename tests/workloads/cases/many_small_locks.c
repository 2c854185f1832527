// Forty stages, each serialised by its own mutex. No lock alone is worth 5%, and together they cost half of the cores.
#include <pthread.h>
static int threads; static volatile int stage; static volatile long left = 32000;
static inline __attribute__((always_inline)) void compute(long n) { unsigned long x = 1; while (n--) { x = x * 3 + 1; __asm__ volatile("" : "+r"(x)); } }
#define STAGE(n) pthread_mutex_t lock_##n = PTHREAD_MUTEX_INITIALIZER; \
    __attribute__((noinline)) void stage_##n(void) { pthread_mutex_lock(&lock_##n); compute(100000 + n); __sync_fetch_and_sub(&left, 1); pthread_mutex_unlock(&lock_##n); }
#define TEN(F, d) F(d##0) F(d##1) F(d##2) F(d##3) F(d##4) F(d##5) F(d##6) F(d##7) F(d##8) F(d##9)
#define ALL(F) TEN(F, 1) TEN(F, 2) TEN(F, 3) TEN(F, 4)
#define NAME(n) stage_##n,
ALL(STAGE)
static void (*stages[])(void) = { ALL(NAME) };
static void *work(void *unused) { for (long n; (n = left) > 0;) stages[(n - 1) / 800](), compute(5000); return unused; }
int main(void) {
    pthread_t ids[2]; threads = 2;
    for (int i = 0; i < threads; i++) pthread_create(ids + i, 0, work, 0);
    for (int i = 0; i < threads; i++) pthread_join(ids[i], 0);
}

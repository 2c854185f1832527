// lock_share KIND THREADS PERCENT MICROSECONDS [SECONDS]: threads do that share of their work under
// one lock, in critical sections of about that length. KIND is pthread, std, heap, spin, flag or none;
// or queue, where one more thread does that share, or turns, where it is a phase between barriers.
// With SLEEP=1 they sleep in place of computing, and it prints the rounds done each second.
// flags: -pthread
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

struct Account {
    long balance[4];
    std::mutex guard;
};

pthread_mutex_t ledger_guard = PTHREAD_MUTEX_INITIALIZER;
std::mutex ledger_mutex;
pthread_spinlock_t ledger_spinlock;
std::atomic<int> ledger_lock;
static sem_t entries, room;
static pthread_barrier_t meeting;
static const bool sleeps = getenv("SLEEP");

static inline __attribute__((always_inline)) void compute(long steps) {
    if (sleeps) return std::this_thread::sleep_for(std::chrono::nanoseconds(steps));
    unsigned long x = 1;
    while (steps--) {
        x = x * 3 + (x >> 7);
        __asm__ volatile("" : "+r"(x));
    }
}

// Both run the same instructions from the same alignment, and so at the same speed.
extern "C" __attribute__((noipa, aligned(64))) void price_order(long steps) { compute(steps); }
extern "C" __attribute__((noipa, aligned(64))) void post_entry(long steps) { compute(steps); }

__attribute__((noipa)) static void post(char kind, Account *account, long steps, int threads) {
    if (kind == 'p') {
        pthread_mutex_lock(&ledger_guard);
        post_entry(steps);
        pthread_mutex_unlock(&ledger_guard);
    } else if (kind == 'c' || kind == 'h') {
        std::lock_guard<std::mutex> held(kind == 'c' ? ledger_mutex : account->guard);
        post_entry(steps);
    } else if (kind == 's') {
        pthread_spin_lock(&ledger_spinlock);
        post_entry(steps);
        pthread_spin_unlock(&ledger_spinlock);
    } else if (kind == 'f') {
        while (ledger_lock.exchange(1, std::memory_order_acquire)) {}
        post_entry(steps);
        ledger_lock.store(0, std::memory_order_release);
    } else if (kind == 'q') {
        sem_wait(&entries), sem_post(&room);
    } else if (kind == 't') {
        if (pthread_barrier_wait(&meeting)) post_entry(steps * threads);
        pthread_barrier_wait(&meeting);
    } else {
        post_entry(steps);
    }
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    const char kind = std::string(argv[1]) == "std" ? 'c' : argv[1][0];
    const long inside = 1000 * std::stol(argv[4]), percent = std::stol(argv[3]);
    const long outside = inside * (100 - percent) / percent;
    pthread_spin_init(&ledger_spinlock, PTHREAD_PROCESS_PRIVATE);
    auto account = std::make_unique<Account>();
    const int threads = std::stoi(argv[2]);
    sem_init(&room, 0, 256), pthread_barrier_init(&meeting, nullptr, threads), prctl(PR_SET_TIMERSLACK, 1);
    struct alignas(128) Count { std::atomic<long> rounds, took_ns; };
    std::vector<Count> counts(threads);
    const auto began = std::chrono::steady_clock::now();
    for (int index = 0; index < threads; index++) {
        std::thread([&, index] {
            for (std::minstd_rand random(index + 1);; counts[index].rounds++) {
                price_order(kind == 't' ? outside : outside / 2 + random() % (outside + 1));
                post(kind, account.get(), inside, threads);
                if (sleeps) counts[index].took_ns = (std::chrono::steady_clock::now() - began).count();
            }
        }).detach();
    }
    if (kind == 'q') std::thread([&] { for (;;) sem_wait(&room), post_entry(inside), sem_post(&entries); }).detach();
    const double seconds = argc > 5 ? std::stod(argv[5]) : 1.5;
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    double rate = 0;
    for (auto &count : counts) rate += count.rounds / (count.took_ns / 1e9 + 1e-9);
    if (sleeps) printf("%f\n", rate), fflush(stdout);
    _exit(0);
}

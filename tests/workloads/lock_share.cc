// lock_share KIND THREADS PERCENT MICROSECONDS [SECONDS]: threads do that share of their work under
// one lock, in critical sections of about that length. KIND is pthread, std, heap, spin, flag or none.
// flags: -pthread
#include <pthread.h>

#include <atomic>
#include <chrono>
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
static std::atomic<bool> is_over;

static inline __attribute__((always_inline)) void compute(long steps) {
    unsigned long x = 1;
    while (steps--) {
        x = x * 3 + (x >> 7);
        __asm__ volatile("" : "+r"(x));
    }
}

// Both run the same instructions from the same alignment, and so at the same speed.
extern "C" __attribute__((noipa, aligned(64))) void price_order(long steps) { compute(steps); }
extern "C" __attribute__((noipa, aligned(64))) void post_entry(long steps) { compute(steps); }

__attribute__((noipa)) static void post(char kind, Account *account, long steps) {
    if (kind == 'p') {
        pthread_mutex_lock(&ledger_guard);
        post_entry(steps);
        pthread_mutex_unlock(&ledger_guard);
    } else if (kind == 't' || kind == 'h') {
        std::lock_guard<std::mutex> held(kind == 't' ? ledger_mutex : account->guard);
        post_entry(steps);
    } else if (kind == 's') {
        pthread_spin_lock(&ledger_spinlock);
        post_entry(steps);
        pthread_spin_unlock(&ledger_spinlock);
    } else if (kind == 'f') {
        while (ledger_lock.exchange(1, std::memory_order_acquire)) {}
        post_entry(steps);
        ledger_lock.store(0, std::memory_order_release);
    } else {
        post_entry(steps);
    }
}

int main(int argc, char **argv) {
    if (argc < 5) return 2;
    const char kind = std::string(argv[1]) == "std" ? 't' : argv[1][0];
    const long inside = 1000 * std::stol(argv[4]), percent = std::stol(argv[3]);
    const long outside = inside * (100 - percent) / percent;
    pthread_spin_init(&ledger_spinlock, PTHREAD_PROCESS_PRIVATE);
    auto account = std::make_unique<Account>();
    std::vector<std::thread> threads;
    for (int index = std::stoi(argv[2]); index > 0; index--) {
        threads.emplace_back([&, index] {
            std::minstd_rand random(index);
            while (!is_over) {
                price_order(outside / 2 + random() % (outside + 1));
                post(kind, account.get(), inside);
            }
        });
    }
    std::this_thread::sleep_for(std::chrono::duration<double>(argc > 5 ? std::stod(argv[5]) : 1.5));
    is_over = true;
    for (auto &thread : threads) thread.join();
}

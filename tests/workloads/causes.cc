// causes MODE MILLISECONDS: loses cores in one known way, with other primitives than cases/ uses.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <fcntl.h>
#include <functional>
#include <map>
#include <mutex>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string>
#include <sys/mman.h>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define JOB(name, steps) \
    extern "C" __attribute__((noipa)) void name(long times = 1) { \
        unsigned long x = 1; \
        for (long left = times * (steps); left--;) { \
            x = x * 3 + 1; \
            __asm__ volatile("" : "+r"(x)); \
        } \
    }

JOB(prepare, 30000)
JOB(write_ledger, 600000)
JOB(read_config, 40000000)
JOB(render_tile, 1000000)
JOB(decode_frame, 1500000)

static char *map_buffer(size_t size) {
    void *buffer = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(buffer, size, MADV_HUGEPAGE);
    return (char *)buffer;
}

extern "C" __attribute__((noipa)) void paint_buffer(char *buffer, size_t size) {
    for (size_t at = 0; at < size; at += 4096) buffer[at] = 1;
}

static int cores;
static std::chrono::steady_clock::time_point deadline;
static bool goes_on() { return std::chrono::steady_clock::now() < deadline; }

static void on_threads(int count, const std::function<void(int)> &body) {
    std::vector<std::thread> threads;
    for (int index = 0; index < count; index++) threads.emplace_back(body, index);
    for (auto &thread : threads) thread.join();
}

template <class Lock> static void take_turns(Lock &lock) {
    on_threads(cores, [&](int) {
        while (goes_on()) {
            prepare(5);
            lock.lock();
            write_ledger();
            lock.unlock();
        }
    });
}

// To the CPU that it is on, or else to all the others.
static void bind_thread(bool stays) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = 0, own = sched_getcpu(); cpu < CPU_SETSIZE; cpu++)
        if ((cpu == own) == stays) CPU_SET(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static std::mutex ledger_mutex;

static struct Tickets {
    alignas(64) std::atomic<unsigned> next, served;
    void lock() {
        unsigned own = next.fetch_add(1);
        while (served.load() != own) {
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
    }
    void unlock() { served.fetch_add(1); }
} tickets;

static struct Yielding {
    std::atomic<bool> taken;
    void lock() { while (taken.exchange(true)) sched_yield(); }
    void unlock() { taken = false; }
} yielding;

// A pool of one, which serves its borrowers in order.
static struct Lender {
    std::mutex guard;
    std::condition_variable returned;
    long next, served;
    void lock() {
        std::unique_lock<std::mutex> held(guard);
        for (long own = next++; served != own;) returned.wait(held);
    }
    void unlock() {
        { std::lock_guard<std::mutex> held(guard); served++; }
        returned.notify_all();
    }
} lender;

// In each round, `alone` runs on the first thread, and then `together` on all.
static void rounds(void (*alone)(), void (*together)(int)) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, cores);
    bool is_over = false;
    on_threads(cores, [&](int index) {
        for (;;) {
            if (index == 0) alone(), is_over = !goes_on();
            pthread_barrier_wait(&barrier);
            if (is_over) return;
            together(index);
            pthread_barrier_wait(&barrier);
        }
    });
}

static void through_a_pipe() {
    int ends[2];
    if (pipe(ends)) abort();
    std::thread decoder([&] {
        while (goes_on() && (decode_frame(), write(ends[1], "", 1) == 1)) {}
        close(ends[1]);
    });
    on_threads(cores, [&](int) { for (char frame; read(ends[0], &frame, 1) == 1;) prepare(10); });
    decoder.join();
}

extern "C" __attribute__((noipa)) void save_block(int file) {
    static char block[1 << 16];
    if (pwrite(file, block, sizeof block, 0) < 0 || fdatasync(file)) abort();
}

extern "C" __attribute__((noipa)) void back_off() {
    if (usleep(3000)) abort();
}

extern "C" __attribute__((noipa)) void seal_page(char *page) {
    if (mprotect(page, 4096, PROT_READ) || mprotect(page, 4096, PROT_READ | PROT_WRITE)) abort();
    *page = 1;
}

static void listen_in_vain() {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 8)) abort();
    on_threads(cores, [&](int) {
        for (pollfd watched = {listener, POLLIN, 0}; goes_on(); prepare()) poll(&watched, 1, 20);
    });
}

// What many programs have beside their work: a listener, a pool and a socket for metrics.
static void add_idle_parts() {
    static std::mutex guard;
    static auto &never = *new std::condition_variable;
    int listener = socket(AF_INET, SOCK_STREAM, 0), metrics = socket(AF_INET, SOCK_DGRAM, 0);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 8)) abort();
    if (bind(metrics, (sockaddr *)&address, sizeof address)) abort();
    std::thread([=] { for (pollfd watched = {listener, POLLIN, 0};;) poll(&watched, 1, 100); }).detach();
    for (int left = 8; left--;) std::thread([] { for (std::unique_lock<std::mutex> held(guard);;) never.wait(held); }).detach();
}

static void on_one_cpu() {
    int cpu = sched_getcpu();
    on_threads(cores, [&](int) {
        cpu_set_t one = {};
        CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof one, &one);
        while (goes_on()) render_tile();
    });
}

static std::atomic<bool> finished;
alignas(64) static std::atomic<long> hits[1024];

static void count_hits(bool is_one_counter) {
    on_threads(cores, [=](int index) {
        while (goes_on())
            for (int i = 0; i < 10000; i++) hits[is_one_counter ? 0 : index]++;
    });
}

static void in_phases() {
    auto end = deadline;
    auto third = (end - std::chrono::steady_clock::now()) / 3;
    deadline = end - 2 * third;
    rounds([] { read_config(); }, [](int) { render_tile(20); });
    deadline = end - third;
    take_turns(ledger_mutex);
    deadline = end;
    count_hits(false);
}

int main(int argc, char **argv) {
    cpu_set_t allowed;
    if (argc != 3 || sched_getaffinity(0, sizeof allowed, &allowed)) return 2;
    cores = CPU_COUNT(&allowed) * (getenv("THREADS_PER_CPU") ? atoi(getenv("THREADS_PER_CPU")) : 1);
    if (getenv("IDLE_PARTS")) add_idle_parts();
    deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(atoi(argv[2]));
    auto each = [](void (*job)()) { on_threads(cores, [=](int) { while (goes_on()) job(); }); };
    const std::map<std::string, std::function<void()>> modes = {
        {"independent", [=] { each([] { render_tile(); }); }},
        {"mutex", [] { take_turns(ledger_mutex); }},
        {"mutex-in-a-crowd", [] {
             for (int left = 10000; left--;) std::thread(pause).detach();
             fputs("ready\n", stderr);
             take_turns(ledger_mutex);
         }},
        {"tickets", [] { take_turns(tickets); }},
        {"yielding", [] { take_turns(yielding); }},
        {"lender", [] { take_turns(lender); }},
        {"serial", [] { rounds([] { read_config(); }, [](int) { render_tile(20); }); }},
        {"uneven", [] { rounds([] {}, [](int index) { render_tile(index ? 2 : 10); }); }},
        {"phases", in_phases},
        {"pipe", through_a_pipe},
        {"disk", [] {
             on_threads(cores, [](int) {
                 int file = open(".", O_TMPFILE | O_RDWR, 0600);
                 while (goes_on()) prepare(), save_block(file);
             });
         }},
        {"sleep", [=] { each([] { render_tile(), back_off(); }); }},
        {"mprotect", [] {
             auto page = (char *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             on_threads(cores, [=](int index) { while (goes_on()) index ? render_tile() : seal_page(page); });
         }},
        {"buffers", [=] {
             each([] {
                 char *buffer = map_buffer(96 << 20);
                 paint_buffer(buffer, 96 << 20);
                 munmap(buffer, 96 << 20);
             });
         }},
        {"growing", [=] {
             on_threads(cores, [](int) {
                 char *buffer = map_buffer(512 << 20);
                 for (int at = 0; at < 512 && goes_on(); at++) paint_buffer(buffer + (at << 20), 1 << 20), render_tile(3);
                 munmap(buffer, 512 << 20);
                 while (goes_on()) render_tile();
             });
         }},
        {"roam", [] { while (goes_on()) render_tile(5), bind_thread(false); }},
        {"exec", [=] {
             // Only one CPU meets the thread under its old id.
             bind_thread(true);
             on_threads(1, [=](int) {
                 usleep(1000), usleep(1000);
                 execl("/proc/self/exe", argv[0], "roam", argv[2], nullptr);
             });
         }},
        {"poll", [] {
             on_threads(cores, [](int index) {
                 if (index) while (!finished) {}
                 while (goes_on()) render_tile();
                 finished = true;
             });
         }},
        {"pinned", on_one_cpu},
        {"alone", [] { while (goes_on()) render_tile(); }},
        {"server", listen_in_vain},
        {"one-counter", [] { count_hits(true); }},
        {"counters", [] { count_hits(false); }},
    };
    modes.at(argv[1])();
    rusage own;
    getrusage(RUSAGE_SELF, &own);
    auto ns = [](timeval time) { return time.tv_sec * 1000000000L + time.tv_usec * 1000L; };
    fprintf(stderr, "cpu_ns %ld\n", ns(own.ru_utime) + ns(own.ru_stime));
}

// holders_in_cpp MODE: as holders.c, with the C++ library's locks.
#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

#include "include/threads.h"

using namespace std::chrono_literals;
using std::this_thread::sleep_for;

namespace shop {
struct Cart {
    long items = 0;
    std::mutex guard;
    std::shared_mutex prices;

    OWN_FRAME void hold_long() {
        std::lock_guard<std::mutex> held(guard); // long takes
        sleep_for(6ms);
    } // long releases

    OWN_FRAME void hold_short() {
        std::unique_lock<std::mutex> held(guard);
        sleep_for(2ms);
    }

    OWN_FRAME void write_table() {
        std::unique_lock<std::shared_mutex> held(prices);
        sleep_for(4ms);
    }

    OWN_FRAME void read_table() {
        std::shared_lock<std::shared_mutex> held(prices);
        sleep_for(500us);
    }
};
} // namespace shop

shop::Cart registry;
std::mutex other;

OWN_FRAME void cross(std::mutex &first, std::mutex &second) {
    std::lock_guard<std::mutex> held(first);
    sleep_for(100ms);
    std::lock_guard<std::mutex> never(second);
}

static void idle(int index) {
    std::mutex guard;
    std::condition_variable never;
    std::promise<void> promise;
    std::unique_lock<std::mutex> held(guard);
    index % 2 ? promise.get_future().wait() : never.wait(held, [] { return false; });
}

int main(int, char **arguments) {
    std::string mode = arguments[1];
    // Threads that start together meet on malloc's locks.
    for (int index = 0; index < 32; index++) std::thread(idle, index).detach(), sleep_for(3ms);
    std::vector<std::thread> workers;
    if (mode == "deadlock") {
        workers.emplace_back([] { cross(registry.guard, other); });
        workers.emplace_back([] { cross(other, registry.guard); });
    }
    for (int index = 0; index < (mode == "deadlock" ? 0 : mode == "alone" ? 1 : 4); index++)
        workers.emplace_back([=] {
            for (int round = 0; round < 20; round++) {
                if (mode == "rwlock") index % 2 ? registry.write_table() : registry.read_table(), sleep_for(1500us);
                else registry.hold_long(), sleep_for(100us), registry.hold_short(), sleep_for(100us);
            }
        });
    for (auto &worker : workers) worker.join();
    _exit(0);
}

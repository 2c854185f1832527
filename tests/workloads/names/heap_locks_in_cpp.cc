// As heap_locks.c.
#include <chrono>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

struct Shard {
    long size = 0;
    std::mutex guard;
};

class Cache {
    std::vector<Shard> shards{4};
    std::mutex entries;
    std::shared_mutex routes;

    template <class Lock> static void hold(Lock &lock) {
        for (int round = 0; round < 15; round++) {
            {
                std::lock_guard<Lock> held(lock);
                std::this_thread::sleep_for(1ms);
            }
            std::this_thread::sleep_for(100us);
        }
    }

  public:
    __attribute__((noipa)) void look_up(int key) {
        hold(entries);
        hold(routes);
        hold(shards[key].guard);
    }
};

int main() {
    auto cache = std::make_shared<Cache>();
    std::vector<std::thread> threads;
    for (int index = 0; index < 3; index++)
        threads.emplace_back([cache] { cache->look_up(2); });
    for (auto &thread : threads)
        thread.join();
}

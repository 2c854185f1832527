// One thread waits for an Abseil Notification, which is no lock, while two contend for a Mutex.
// flags: -labsl_synchronization
#include <thread>
#include <unistd.h>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

static absl::Notification done;
static absl::Mutex guard;

__attribute__((noipa)) static void update() {
    for (int round = 0; round < 20; round++) {
        usleep(100);
        absl::MutexLock hold(&guard);
        usleep(3000);
    }
}

int main() {
    std::thread watcher([] { done.WaitForNotification(); }), other(update);
    update();
    other.join();
    usleep(200000);
    done.Notify();
    watcher.join();
}

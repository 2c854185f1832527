// VirtualThreads MODE [IDLE]: virtual threads that wait as MODE says, beside IDLE parked ones.
// It prints how long they waited by their own clocks. It needs JDK 21 to run, and compiles with 17.
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

public class VirtualThreads {
    static final ReentrantLock LEDGER = new ReentrantLock();
    static final Object JOURNAL = new Object();
    static final AtomicLong WAITED_NS = new AtomicLong();
    static final int WORKERS = 8;
    static volatile long sink;

    static void price() {
        long x = sink;
        for (int i = 0; i < 2000000; i++) x = x * 3 + (x >> 7);
        sink = x;
    }

    static void fetch() {
        try {
            Thread.sleep(4);
        } catch (InterruptedException stop) {
            throw new IllegalStateException(stop);
        }
    }

    static void post(Runnable work) {
        long asked = System.nanoTime();
        LEDGER.lock();
        WAITED_NS.addAndGet(System.nanoTime() - asked);
        work.run();
        LEDGER.unlock();
    }

    static void record() {
        long asked = System.nanoTime();
        synchronized (JOURNAL) {
            WAITED_NS.addAndGet(System.nanoTime() - asked);
            price();
        }
    }

    // Before JDK 24, a monitor pins its holder to the carrier.
    static void refresh() {
        price();
        synchronized (Thread.currentThread()) {
            fetch();
        }
    }

    static void step(String mode) {
        switch (mode) {
            case "lock" -> post(VirtualThreads::price);
            case "sleeping-holder" -> post(VirtualThreads::fetch);
            case "monitor" -> record();
            case "pinned" -> refresh();
            default -> {
                price();
                for (int turn = 0; turn < 1000; turn++) Thread.yield();
            }
        }
    }

    public static void main(String[] args) throws Exception {
        var factory = Executors.class.getMethod("newVirtualThreadPerTaskExecutor");
        ExecutorService threads = (ExecutorService) factory.invoke(null);
        for (int idle = 0; args.length > 1 && idle < Integer.parseInt(args[1]); idle++) {
            threads.execute(LockSupport::park);
        }
        Thread.sleep(Long.getLong("warmUpMs", 0));
        long began = System.nanoTime();
        CountDownLatch done = new CountDownLatch(WORKERS);
        for (int worker = 0; worker < WORKERS; worker++) {
            threads.execute(() -> {
                for (int round = 0; round < (args[0].equals("sleeping-holder") ? 40 : 100); round++) step(args[0]);
                done.countDown();
            });
        }
        done.await();
        System.err.println("waited " + WAITED_NS.get() + "\nelapsed " + (System.nanoTime() - began));
    }
}

// Two threads take turns with each kind of lock, and one holds it three times as long. Other
// threads are idle, and one keeps the collector moving objects. The locks are
// used for two seconds after a line of input. An argument names a file for a flight recording.
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.locks.AbstractQueuedSynchronizer;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import jdk.jfr.Recording;

public class Holders {
    static final class Guard {}

    @SuppressWarnings("serial")
    static final class Turnstile extends AbstractQueuedSynchronizer {
        @Override
        protected boolean tryAcquire(int one) { return compareAndSetState(0, one); }

        @Override
        protected boolean tryRelease(int one) { return compareAndSetState(one, 0); }
    }

    final Guard guard = new Guard();
    final Lock orders = new ReentrantLock();
    final ReentrantReadWriteLock prices = new ReentrantReadWriteLock();
    final Turnstile turnstile = new Turnstile();
    static volatile Object garbage;
    static volatile boolean isOver;

    static void pause(long milliseconds) {
        // A wake-up that came too late for a lock would end one park at once.
        long end = System.nanoTime() + milliseconds * 1_000_000;
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(end - System.nanoTime());
        }
    }

    void hold(String kind, int milliseconds) {
        switch (kind) {
            case "block" -> {
                synchronized (guard) { // takes block
                    pause(milliseconds);
                }
            }
            case "method" -> holdThis(milliseconds);
            case "reentrant" -> {
                orders.lock(); // takes reentrant
                pause(milliseconds);
                orders.unlock();
            }
            case "rwlock" -> {
                prices.writeLock().lock(); // takes rwlock
                pause(milliseconds);
                prices.writeLock().unlock();
            }
            default -> {
                turnstile.acquire(1); // takes custom
                pause(milliseconds);
                turnstile.release(1);
            }
        }
    }

    synchronized void holdThis(int milliseconds) {
        pause(milliseconds); // takes method
    }

    void holdLong(String kind) { hold(kind, 30); }

    void holdShort(String kind) { hold(kind, 10); }

    interface Task {
        void run() throws Exception;
    }

    static void repeat(String name, Task task) {
        Thread thread = new Thread(() -> {
            try {
                while (!isOver) {
                    task.run();
                    // Time for the waiter to wake, since no lock here is fair.
                    pause(5);
                }
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
        }, name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] args) throws Exception {
        Holders holders = new Holders();
        Object bell = new Object();
        var pool = Executors.newFixedThreadPool(2);
        repeat("client", () -> pool.submit(() -> pause(20)).get());
        repeat("forker", () -> ForkJoinPool.commonPool().submit(() -> pause(20)).get());
        repeat("latched", () -> new CountDownLatch(1).await());
        repeat("listener", () -> {
            synchronized (bell) {
                bell.wait(50);
            }
        });
        repeat("litterer", () -> {
            garbage = new byte[200_000];
            System.gc();
            pause(300);
        });
        Recording recording = args.length > 0 ? new Recording() : null;
        if (recording != null) {
            recording.enable("jdk.JavaMonitorEnter").withThreshold(Duration.ZERO);
            recording.enable("jdk.ThreadPark").withThreshold(Duration.ZERO);
            recording.start();
        }
        System.out.println("ready");
        System.in.read();
        for (String kind : new String[] {"block", "method", "reentrant", "rwlock", "custom"}) {
            repeat("long-" + kind, () -> holders.holdLong(kind));
            repeat("short-" + kind, () -> holders.holdShort(kind));
        }
        Thread.sleep(2000);
        if (recording != null) {
            isOver = true;
            recording.dump(Path.of(args[0]));
        }
        System.exit(0);
    }
}

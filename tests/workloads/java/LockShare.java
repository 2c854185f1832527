// LockShare monitor|lock THREADS PERCENT MICROSECONDS: threads do that share of their work under one lock.
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.ReentrantLock;

public class LockShare {
    static final ReentrantLock LOCK = new ReentrantLock();
    static final Object MONITOR = new Object();
    static volatile long sink;

    static void compute(int steps) {
        long x = 1;
        for (int i = 0; i < steps; i++) x = x * 3 + (x >> 7);
        if (x == 0) sink = x;
    }

    static void postEntry(boolean usesMonitor, int steps) {
        if (usesMonitor) {
            synchronized (MONITOR) { compute(steps); }
        } else {
            LOCK.lock();
            try { compute(steps); } finally { LOCK.unlock(); }
        }
    }

    public static void main(String[] args) {
        boolean usesMonitor = args[0].equals("monitor");
        int percent = Integer.parseInt(args[2]);
        int inside = 1000 * Integer.parseInt(args[3]);
        int outside = inside * (100 - percent) / percent;
        long end = System.nanoTime() + 2_000_000_000L;
        for (int left = Integer.parseInt(args[1]); left > 0; left--) {
            new Thread(() -> {
                while (System.nanoTime() < end) {
                    compute(outside / 2 + ThreadLocalRandom.current().nextInt(outside + 1));
                    postEntry(usesMonitor, inside);
                }
            }).start();
        }
    }
}

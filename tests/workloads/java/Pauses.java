// A thread for each CPU computes, and one of them has the collector stop them all again and again.
public class Pauses {
    static volatile long sink;

    static void compute() {
        long x = 1;
        for (long i = 0; i < 2_000_000; i++) x = x * 3 + (x >> 7);
        sink = x;
    }

    public static void main(String[] args) {
        Object[] live = new Object[1_000_000];
        for (int i = 0; i < live.length; i++) live[i] = new Object();
        for (int t = 1; t < Runtime.getRuntime().availableProcessors(); t++) {
            Thread thread = new Thread(() -> {
                while (true) compute();
            });
            thread.setDaemon(true);
            thread.start();
        }
        for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end; ) {
            compute();
            System.gc();
        }
        sink = live.length;
    }
}

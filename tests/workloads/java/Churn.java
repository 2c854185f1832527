// Threads take turns on a monitor without end, while the collector keeps moving it.
public class Churn {
    static Object guard = new Object();
    static byte[][] garbage = new byte[1024][];

    static void replace() {
        synchronized (guard) {
            for (int i = 0; i < garbage.length; i++) garbage[i] = new byte[512];
        }
    }

    public static void main(String[] args) throws InterruptedException {
        for (int t = 0; t < 3; t++) {
            new Thread(() -> {
                while (true) replace();
            }).start();
        }
        while (true) {
            System.gc();
            Thread.sleep(50);
        }
    }
}

// A pool of the program's own, as Tomcat has. Work comes in bursts, and each taker wakes the next.
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

public class OwnPool {
    static final BlockingQueue<Long> QUEUE = new LinkedBlockingQueue<>();
    static volatile long sink;

    static void serve() {
        try {
            while (true) {
                long x = QUEUE.take();
                for (int i = 0; i < 50000; i++) x = x * 3 + (x >> 7);
                sink = x;
            }
        } catch (InterruptedException stop) {
            return;
        }
    }

    public static void main(String[] args) throws InterruptedException {
        for (int t = 0; t < 30; t++) {
            Thread thread = new Thread(OwnPool::serve);
            thread.setDaemon(true);
            thread.start();
        }
        for (int burst = 0; burst < 1000; burst++) {
            for (long i = 0; i < 24; i++) QUEUE.put(i);
            while (!QUEUE.isEmpty()) Thread.sleep(1);
        }
    }
}

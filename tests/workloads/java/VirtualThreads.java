// Virtual threads queue for one lock for a second. It needs JDK 21 to run, and compiles with 17.
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

public class VirtualThreads {
    public static void main(String[] args) throws Exception {
        System.out.println("ready");
        System.in.read();
        var factory = Executors.class.getMethod("newVirtualThreadPerTaskExecutor");
        ExecutorService threads = (ExecutorService) factory.invoke(null);
        ReentrantLock lock = new ReentrantLock();
        for (int task = 0; task < 200; task++) {
            threads.execute(() -> {
                lock.lock();
                LockSupport.parkNanos(10_000_000);
                lock.unlock();
            });
        }
        Thread.sleep(1000);
    }
}

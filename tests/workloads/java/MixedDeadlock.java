// One thread holds a monitor and wants a ReentrantLock, and another the reverse, until input ends.
import java.io.IOException;
import java.util.concurrent.Phaser;
import java.util.concurrent.locks.ReentrantLock;

public class MixedDeadlock {
    static final Object LEDGER = new Object();
    static final ReentrantLock AUDIT = new ReentrantLock();
    static final Phaser BOTH_HOLD = new Phaser(2);

    static void post() {
        synchronized (LEDGER) {
            BOTH_HOLD.arriveAndAwaitAdvance();
            AUDIT.lock();
        }
    }

    static void audit() {
        AUDIT.lock();
        BOTH_HOLD.arriveAndAwaitAdvance();
        synchronized (LEDGER) {
            System.out.println("never");
        }
    }

    public static void main(String[] args) throws InterruptedException, IOException {
        Thread poster = new Thread(MixedDeadlock::post, "poster");
        Thread auditor = new Thread(MixedDeadlock::audit, "auditor");
        poster.start();
        auditor.start();
        while (auditor.getState() != Thread.State.BLOCKED || !AUDIT.hasQueuedThreads()) {
            Thread.sleep(10);
        }
        System.out.println("ready");
        System.in.read();
        System.exit(0);
    }
}

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Digests the records of several sources, and hands them to one dispatcher. */
public final class Ingest {
    private static final int SOURCES = 8;
    private static final int RECORDS = 800;
    private static final BlockingQueue<byte[]> QUEUE = new ArrayBlockingQueue<>(16);

    private Ingest() {
    }

    private static int readSource() throws InterruptedException, NoSuchAlgorithmException {
        byte[] record = new byte[100_000];
        for (int read = 0; read < RECORDS; read++) {
            QUEUE.put(MessageDigest.getInstance("MD5").digest(record));
        }
        return RECORDS;
    }

    private static int dispatch(boolean polls) throws InterruptedException {
        List<byte[]> sent = new ArrayList<>();
        while (sent.size() < SOURCES * RECORDS) {
            if (polls) {
                Thread.sleep(5);
            } else {
                sent.add(QUEUE.take());
            }
            QUEUE.drainTo(sent);
        }
        return sent.size();
    }

    public static void main(String[] args) {
        try (ExecutorService tasks = Executors.newVirtualThreadPerTaskExecutor()) {
            tasks.submit(() -> dispatch("poll".equals(args[0])));
            for (int source = 0; source < SOURCES; source++) {
                tasks.submit(Ingest::readSource);
            }
        }
    }
}

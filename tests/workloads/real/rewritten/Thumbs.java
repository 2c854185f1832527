import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Encodes batches of albums, on virtual threads. */
public final class Thumbs {
    private Thumbs() {
    }

    private static long encode(int pictures) {
        long hash = pictures;
        for (int pixel = 0; pixel < pictures * 1_000_000; pixel++) {
            hash = hash * 6364136223846793005L + (hash >>> 29);
        }
        return hash;
    }

    public static void main(String[] args) throws InterruptedException {
        List<Callable<Long>> batch = new ArrayList<>();
        for (int album : new int[] {3, 4, 3, 2, 60}) {
            int size = "albums".equals(args[0]) ? album : 1;
            for (int done = 0; done < album; done += size) {
                batch.add(() -> encode(size));
            }
        }
        try (ExecutorService tasks = Executors.newVirtualThreadPerTaskExecutor()) {
            for (int round = 0; round < 25; round++) {
                tasks.invokeAll(batch);
            }
        }
    }
}

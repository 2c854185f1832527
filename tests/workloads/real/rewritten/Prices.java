import java.io.IOException;
import java.net.Socket;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Loads a price for each product, on virtual threads. */
public final class Prices {
    private int price;

    private static int loadPrice() throws IOException {
        try (Socket peer = new Socket("127.0.0.1", 21300)) {
            peer.getOutputStream().write("20\n".getBytes());
            return peer.getInputStream().readNBytes(3).length;
        }
    }

    private int refresh(boolean loadsInside) throws IOException {
        int loaded = loadsInside ? 0 : loadPrice();
        synchronized (this) {
            price = loadsInside ? loadPrice() : loaded;
            return price;
        }
    }

    public static void main(String[] args) {
        try (ExecutorService tasks = Executors.newVirtualThreadPerTaskExecutor()) {
            for (int product = 0; product < 200; product++) {
                tasks.submit(() -> new Prices().refresh("inside".equals(args[0])));
            }
        }
    }
}

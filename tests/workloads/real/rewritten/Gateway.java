import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.concurrent.Executors;

/** Answers requests with a token that expires twice a second. */
public final class Gateway {
    private Gateway() {
    }

    private static final class TokenCache {
        private volatile byte[] token = {0};
        private long expires;

        private void requestToken() throws IOException {
            try (Socket issuer = new Socket("127.0.0.1", 21300)) {
                issuer.getOutputStream().write("90\n".getBytes());
                token = issuer.getInputStream().readNBytes(3);
            }
        }

        byte[] get(boolean renewsInside) throws IOException {
            synchronized (this) {
                if (System.currentTimeMillis() < expires) {
                    return token;
                }
                expires = System.currentTimeMillis() + 500;
                if (renewsInside) {
                    requestToken();
                    return token;
                }
            }
            requestToken();
            return token;
        }
    }

    public static void main(String[] args) throws IOException {
        TokenCache cache = new TokenCache();
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 21305), 0);
        server.createContext("/", exchange -> {
            byte[] body = cache.get("inside".equals(args[0]));
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.setExecutor(Executors.newVirtualThreadPerTaskExecutor());
        server.start();
    }
}

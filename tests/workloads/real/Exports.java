import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.zip.Deflater;

/** Serves a short status and a long export, on virtual threads. */
public final class Exports {
    private static final byte[] LEDGER = ledger();

    private Exports() {
    }

    private static byte[] ledger() {
        StringBuilder rows = new StringBuilder();
        for (long row = 0; row < 100_000; row++) {
            rows.append(row).append(',').append(row * row % 9973).append('\n');
        }
        return rows.toString().getBytes();
    }

    private static int buildExport() {
        Deflater deflater = new Deflater();
        deflater.setInput(LEDGER);
        deflater.finish();
        byte[] chunk = new byte[8192];
        int size = 0;
        while (!deflater.finished()) {
            size += deflater.deflate(chunk);
        }
        deflater.end();
        return size;
    }

    private static void reply(HttpExchange exchange, int value) throws IOException {
        byte[] body = Integer.toString(value).getBytes();
        exchange.sendResponseHeaders(200, body.length);
        exchange.getResponseBody().write(body);
        exchange.close();
    }

    public static void main(String[] args) throws IOException {
        Executor exporter = "virtual".equals(args[0]) ? Runnable::run : Executors.newSingleThreadExecutor();
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 21201), 0);
        server.createContext("/status", exchange -> reply(exchange, 1));
        server.createContext("/export",
            exchange -> reply(exchange, CompletableFuture.supplyAsync(Exports::buildExport, exporter).join()));
        server.setExecutor(Executors.newVirtualThreadPerTaskExecutor());
        server.start();
    }
}

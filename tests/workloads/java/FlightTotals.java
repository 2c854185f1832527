// Prints, as JSON, the nanoseconds that a flight recording of Holders shows for each kind of lock.
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordingFile;

public class FlightTotals {
    public static void main(String[] args) throws IOException {
        Map<String, Long> totals = new TreeMap<>();
        for (RecordedEvent event : RecordingFile.readAllEvents(Path.of(args[0]))) {
            // A plain pause parks for no object.
            boolean isPause = event.hasField("parkedClass") && event.getClass("parkedClass") == null;
            String thread = event.getThread().getJavaName();
            if (!isPause && thread.matches("(long|short)-.*")) {
                totals.merge(thread.split("-")[1], event.getDuration().toNanos(), Long::sum);
            }
        }
        var fields = totals.entrySet().stream().map(it -> '"' + it.getKey() + "\":" + it.getValue());
        System.out.println(fields.collect(Collectors.joining(",", "{", "}")));
    }
}

// For a second, it replaces live objects that fill a good part of a heap of 64 MB.
public class Garbage {
    static final long[][] LIVE = new long[400_000][];

    static void renew() {
        for (int i = 0; i < LIVE.length; i++) LIVE[i] = new long[4];
    }

    public static void main(String[] args) {
        for (long end = System.nanoTime() + 1_000_000_000L; System.nanoTime() < end; ) renew();
    }
}

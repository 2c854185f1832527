// The given number of threads queue on one monitor, which no field holds, in eight methods.
public class ManyTakers {
    static void hold() {
        try {
            Thread.sleep(1);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    static void add(Object book) { synchronized (book) { hold(); } }
    static void amend(Object book) { synchronized (book) { hold(); } }
    static void audit(Object book) { synchronized (book) { hold(); } }
    static void cancel(Object book) { synchronized (book) { hold(); } }
    static void close(Object book) { synchronized (book) { hold(); } }
    static void fill(Object book) { synchronized (book) { hold(); } }
    static void quote(Object book) { synchronized (book) { hold(); } }
    static void settle(Object book) { synchronized (book) { hold(); } }

    static void serve(Object book, int first) {
        for (int step = first; step < first + 6; step++) {
            switch (step % 8) {
                case 0 -> add(book);
                case 1 -> amend(book);
                case 2 -> audit(book);
                case 3 -> cancel(book);
                case 4 -> close(book);
                case 5 -> fill(book);
                case 6 -> quote(book);
                default -> settle(book);
            }
        }
    }

    public static void main(String[] args) {
        Object book = new Object();
        for (int index = Integer.parseInt(args[0]); index > 0; index--) {
            int first = index;
            new Thread(() -> serve(book, first)).start();
        }
    }
}

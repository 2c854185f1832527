import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyPairGenerator;
import java.security.PrivateKey;
import java.security.SecureRandom;
import java.security.Signature;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Signs tokens on a pool of threads. */
public final class Tokens {
    private Tokens() {
    }

    private static final class Signer {
        private final Signature signature;

        Signer(PrivateKey key) throws GeneralSecurityException {
            signature = Signature.getInstance("SHA256withRSA");
            signature.initSign(key);
        }

        synchronized byte[] sign(String claims) throws GeneralSecurityException {
            signature.update(claims.getBytes(StandardCharsets.UTF_8));
            return signature.sign();
        }
    }

    private static int issue(Signer signer) throws GeneralSecurityException {
        int bytes = 0;
        for (int user = 0; user < 600; user++) {
            bytes += signer.sign("{\"sub\":" + user + "}").length;
        }
        return bytes;
    }

    public static void main(String[] args) throws Exception {
        // A fixed seed makes the search for primes take the same time in each run.
        SecureRandom random = SecureRandom.getInstance("SHA1PRNG");
        random.setSeed(1);
        KeyPairGenerator generator = KeyPairGenerator.getInstance("RSA");
        generator.initialize(2048, random);
        PrivateKey key = generator.generateKeyPair().getPrivate();
        Signer shared = new Signer(key);
        List<Callable<Integer>> batches = new ArrayList<>();
        for (int i = 0; i < 4; i++) {
            Signer signer = "shared".equals(args[0]) ? shared : new Signer(key);
            batches.add(() -> issue(signer));
        }
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (Future<Integer> batch : pool.invokeAll(batches)) {
            System.out.println(batch.get());
        }
        pool.shutdown();
    }
}

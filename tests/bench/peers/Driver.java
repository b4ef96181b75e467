import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;

/** The peer's side of the exchange that driver.py describes. */
final class Driver {
    interface Job {
        /** Prepares, calls {@code clock.time} around the work, and clears up. */
        void run(Map<String, String> settings, Driver clock) throws Exception;
    }

    interface Work {
        void run() throws Exception;
    }

    private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in));

    static void serve(Job job) {
        Driver driver = new Driver();
        try {
            for (String request; (request = driver.input.readLine()) != null; ) {
                Map<String, String> settings = new HashMap<>();
                for (String pair : request.split("\t")) {
                    String[] parts = pair.split("=", 2);
                    settings.put(parts[0], parts[1]);
                }
                job.run(settings, driver);
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        // The clients' threads would keep the process alive.
        Runtime.getRuntime().halt(1);
    }

    void time(Work work) throws Exception {
        System.out.println("ready");
        input.readLine();
        work.run();
        System.out.println("done");
        input.readLine();
    }
}

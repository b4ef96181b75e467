import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * fan on Java's transactional producer. It commits every few seconds, or with `each` after each object.
 * With `claims` it claims each object first, as it must if objects can be announced twice.
 */
public final class Producing {
    static final Map<String, Object> TUNING = Map.of(
            "compression.type", "lz4", "linger.ms", 20, "batch.size", 1_000_000,
            "buffer.memory", 64 << 20, "send.buffer.bytes", -1, "enable.metrics.push", false);
    private static final long COMMIT_NANOS = 5_000_000_000L;

    public static void main(String[] arguments) {
        Driver.serve((settings, clock) -> clock.time(() -> fan(settings)));
    }

    private static void fan(Map<String, String> settings) throws Exception {
        String topic = settings.get("topic");
        Bucket source = Bucket.of(settings.get("source"));
        Map<String, Object> config = new HashMap<>(TUNING);
        config.putAll(Map.of("bootstrap.servers", settings.get("brokers"), "transactional.id", topic, "retry.backoff.ms", 5));
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            int partitions = producer.partitionsFor(topic).size();
            int objects = 0;
            long committed = System.nanoTime();
            for (String key : source.keys()) {
                if (settings.containsKey("claims")) {
                    source.claim("claims/" + topic + "/" + key);
                }
                Integer partition = objects++ % partitions;
                Lines.each(source.open(key), line -> producer.send(new ProducerRecord<>(topic, partition, null, line)));
                if (settings.containsKey("each") || System.nanoTime() - committed > COMMIT_NANOS) {
                    producer.commitTransaction();
                    producer.beginTransaction();
                    committed = System.nanoTime();
                }
            }
            producer.commitTransaction();
        }
    }
}

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Semaphore;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;

/** fan on Kafka Streams, exactly once. The clock starts when the application has joined its group. */
public final class Streaming {
    public static void main(String[] arguments) {
        Driver.serve(Streaming::fan);
    }

    private static void fan(Map<String, String> settings, Driver clock) throws Exception {
        String topic = settings.get("topic");
        String pointers = topic + ".pointers";
        Bucket source = Bucket.of(settings.get("source"));
        Semaphore delivered = new Semaphore(0);
        Topology topology = new Topology()
                .addSource("pointers", new StringDeserializer(), new StringDeserializer(), pointers)
                .addProcessor("lines", () -> new Expand(source, delivered), "pointers")
                .addSink("records", topic, new ByteArraySerializer(), new ByteArraySerializer(), "lines");

        Map<String, Object> brokers = Map.of("bootstrap.servers", settings.get("brokers"));
        Properties config = new Properties();
        config.putAll(brokers);
        config.putAll(Map.of("application.id", topic, "processing.guarantee", "exactly_once_v2",
                "commit.interval.ms", 200, "poll.ms", 10, "producer.transaction.timeout.ms", 60_000));
        Producing.TUNING.forEach((name, value) -> config.put("producer." + name, value));
        config.putAll(Map.of("enable.metrics.push", false));

        try (var streams = new KafkaStreams(topology, config);
                var admin = Admin.create(brokers);
                var announcer = new KafkaProducer<>(brokers, new StringSerializer(), new StringSerializer())) {
            streams.start();
            while (streams.state() != KafkaStreams.State.RUNNING) {
                if (!streams.state().isRunningOrRebalancing()) {
                    throw new IllegalStateException("Kafka Streams is " + streams.state());
                }
                Thread.sleep(10);
            }
            announcer.partitionsFor(pointers);
            clock.time(() -> {
                List<String> keys = source.keys();
                keys.forEach(key -> announcer.send(new ProducerRecord<>(pointers, key, key)));
                announcer.flush();
                delivered.acquire(keys.size());
                while (committed(admin, topic) < keys.size()) {
                    Thread.sleep(20);
                }
            });
        }
    }

    private static long committed(Admin admin, String group) throws Exception {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return offsets.values().stream().mapToLong(offset -> offset.offset()).sum();
    }

    private static final class Expand extends ContextualProcessor<String, String, byte[], byte[]> {
        private final Bucket source;
        private final Semaphore delivered;

        Expand(Bucket source, Semaphore delivered) {
            this.source = source;
            this.delivered = delivered;
        }

        @Override
        public void process(Record<String, String> pointer) {
            try {
                Lines.each(source.open(pointer.value()),
                        line -> context().forward(new Record<byte[], byte[]>(null, line, pointer.timestamp())));
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
            delivered.release();
        }
    }
}

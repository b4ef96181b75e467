import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** roll on a plain consumer: a gzip object for each hour, then a commit. That is at least once. */
public final class Consuming {
    private record Output(Bucket.Body body, Gzip gzip) {}

    public static void main(String[] arguments) {
        Driver.serve((settings, clock) -> clock.time(() -> roll(settings)));
    }

    private static void roll(Map<String, String> settings) throws Exception {
        String topic = settings.get("topic");
        int level = Integer.parseInt(settings.getOrDefault("level", "6"));
        Map<String, Object> config = Map.of(
                "bootstrap.servers", settings.get("brokers"), "group.id", settings.get("name"),
                "isolation.level", "read_committed", "enable.auto.commit", false, "max.poll.records", 10_000,
                "receive.buffer.bytes", -1, "fetch.max.wait.ms", 10, "enable.metrics.push", false);
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(each -> new TopicPartition(topic, each.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            Map<Long, Output> hours = new HashMap<>();
            while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
                for (var record : consumer.poll(Duration.ofMillis(10))) {
                    Long hour = record.timestamp() / 3_600_000;
                    Output output = hours.get(hour);
                    if (output == null) {
                        Bucket.Body body = new Bucket.Body();
                        hours.put(hour, output = new Output(body, new Gzip(body, level)));
                    }
                    output.gzip.line(record.value());
                }
            }
            for (var hour : hours.entrySet()) {
                hour.getValue().gzip.close();
                Bucket.of(settings.get("to")).put("out/" + hour.getKey() + "/part.log.gz", hour.getValue().body);
            }
            consumer.commitSync();
        }
    }
}

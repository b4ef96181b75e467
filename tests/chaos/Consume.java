import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Reads a topic's committed records with Kafka's own consumer. Arguments: the brokers, the topic.
 * Prints "partition source start end" for each run of records that follow each other.
 */
class Consume {
    public static void main(String[] arguments) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "isolation.level", "read_committed",
                "auto.offset.reset", "none",
                "enable.metrics.push", false,
                "max.poll.records", 20_000);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            List<TopicPartition> partitions = new ArrayList<>();
            for (var each : consumer.partitionsFor(arguments[1])) {
                partitions.add(new TopicPartition(each.topic(), each.partition()));
            }
            for (var partition : partitions) {
                read(consumer, partition);
            }
        }
    }

    static void read(KafkaConsumer<byte[], byte[]> consumer, TopicPartition partition) {
        consumer.assign(List.of(partition));
        consumer.seek(partition, 0);
        long last = consumer.endOffsets(List.of(partition)).get(partition);
        int source = -1, start = 0, end = 0;
        while (consumer.position(partition) < last) {
            for (var record : consumer.poll(Duration.ofMillis(200))) {
                byte[] value = record.value();
                if (value.length != 13 || value[5] != ' ') {
                    throw new IllegalStateException("no record: " + new String(value));
                }
                int itsSource = number(value, 0, 5), itsNumber = number(value, 6, 13);
                if (itsSource != source || itsNumber != end) {
                    print(partition, source, start, end);
                    source = itsSource;
                    start = itsNumber;
                }
                end = itsNumber + 1;
            }
        }
        print(partition, source, start, end);
    }

    static int number(byte[] value, int from, int to) {
        int number = 0;
        for (int at = from; at < to; at++) {
            if (value[at] < '0' || value[at] > '9') {
                throw new IllegalStateException("no record: " + new String(value));
            }
            number = number * 10 + value[at] - '0';
        }
        return number;
    }

    static void print(TopicPartition partition, int source, int start, int end) {
        if (start < end) {
            System.out.println(partition.partition() + " " + source + " " + start + " " + end);
        }
    }
}

import java.io.IOException;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.BulkWriter;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.core.fs.FSDataOutputStream;
import org.apache.flink.core.fs.FileSystem;
import org.apache.flink.core.fs.Path;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.BucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.SimpleVersionedStringSerializer;

/** roll on Flink's Kafka source and FileSink, exactly once. The cluster is up before the clock starts. */
public final class Sinking {
    private static final int CORES = Runtime.getRuntime().availableProcessors();
    private static MiniCluster cluster;

    public static void main(String[] arguments) {
        Driver.serve(Sinking::roll);
    }

    private static void roll(Map<String, String> settings, Driver clock) throws Exception {
        if (cluster == null) {
            startCluster();
        }
        KafkaSource<byte[]> source = KafkaSource.<byte[]>builder()
                .setBootstrapServers(settings.get("brokers"))
                .setTopics(settings.get("topic"))
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.latest())
                .setValueOnlyDeserializer(new Untouched())
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("receive.buffer.bytes", "-1")
                .setProperty("fetch.max.wait.ms", "10")
                .setProperty("register.consumer.metrics", "false")
                .build();
        Path folder = new Path(settings.get("to").split("%")[0]);
        FileSink<byte[]> sink = FileSink.forBulkFormat(folder, new GzipLines())
                .withBucketAssigner(new ByHour())
                .withOutputFileConfig(OutputFileConfig.builder().withPartSuffix(".log.gz").build())
                .build();

        StreamExecutionEnvironment job = new StreamExecutionEnvironment(new Configuration());
        job.setParallelism(CORES).enableCheckpointing(60_000).getConfig().enableObjectReuse();
        job.fromSource(source, WatermarkStrategy.noWatermarks(), "records").sinkTo(sink);
        var graph = job.getStreamGraph().getJobGraph();
        clock.time(() -> cluster.executeJobBlocking(graph));
    }

    private static void startCluster() throws Exception {
        Configuration config = Configuration.fromMap(Map.of(
                "s3.endpoint", System.getenv("AWS_ENDPOINT_URL"),
                "s3.endpoint.region", System.getenv("AWS_REGION"),
                "s3.path.style.access", "true",
                "s3.access-key", System.getenv("AWS_ACCESS_KEY_ID"),
                "s3.secret-key", System.getenv("AWS_SECRET_ACCESS_KEY"),
                "rest.bind-port", "0"));
        for (String host : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
            config.setString(host, "127.0.0.1");
        }
        FileSystem.initialize(config, null);
        cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(config).setCommonBindAddress("127.0.0.1").setNumSlotsPerTaskManager(CORES).build());
        cluster.start();
    }

    private static final class Untouched extends AbstractDeserializationSchema<byte[]> {
        @Override
        public byte[] deserialize(byte[] value) {
            return value;
        }
    }

    private static final class ByHour implements BucketAssigner<byte[], String> {
        private long hour = -1;
        private String name;

        @Override
        public String getBucketId(byte[] value, Context context) {
            if (context.timestamp() / 3_600_000 != hour) {
                hour = context.timestamp() / 3_600_000;
                name = Long.toString(hour);
            }
            return name;
        }

        @Override
        public SimpleVersionedSerializer<String> getSerializer() {
            return SimpleVersionedStringSerializer.INSTANCE;
        }
    }

    private static final class GzipLines implements BulkWriter.Factory<byte[]> {
        @Override
        public BulkWriter<byte[]> create(FSDataOutputStream out) throws IOException {
            Gzip gzip = new Gzip(out, 6);
            return new BulkWriter<>() {
                @Override
                public void addElement(byte[] value) throws IOException {
                    gzip.line(value);
                }

                @Override
                public void flush() {}

                @Override
                public void finish() throws IOException {
                    gzip.finish();
                }
            };
        }
    }
}

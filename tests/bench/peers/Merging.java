import java.io.ByteArrayInputStream;
import java.io.InputStream;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.PositionedReadable;
import org.apache.hadoop.fs.Seekable;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.SequenceFile.Reader;
import org.apache.hadoop.io.SequenceFile.Writer;

/** bundle on Hadoop's raw reader and writer, which make no objects and copy a compressed record as it is. */
public final class Merging {
    private static final Configuration HADOOP = new Configuration();

    public static void main(String[] arguments) {
        HADOOP.setInt("io.file.buffer.size", 64 << 10);
        Driver.serve((settings, clock) -> clock.time(() -> bundle(settings)));
    }

    private static void bundle(Map<String, String> settings) throws Exception {
        Bucket source = Bucket.of(settings.get("source"));
        List<String> keys = source.keys();
        Bucket.Body body = new Bucket.Body();
        DataOutputBuffer key = new DataOutputBuffer();
        Writer writer = null;
        for (String name : keys) {
            try (Reader reader = open(source.open(name))) {
                if (writer == null) {
                    writer = SequenceFile.createWriter(HADOOP, Writer.stream(new FSDataOutputStream(body, null)),
                            Writer.keyClass(reader.getKeyClass()), Writer.valueClass(reader.getValueClass()),
                            Writer.compression(reader.getCompressionType(), reader.getCompressionCodec()));
                }
                SequenceFile.ValueBytes value = reader.createValueBytes();
                for (key.reset(); reader.nextRaw(key, value) >= 0; key.reset()) {
                    writer.appendRaw(key.getData(), 0, key.getLength(), value);
                }
            }
        }
        writer.close();
        source.put(Bucket.of(settings.get("to")).prefix() + "all.seq", body);
        source.delete(keys);
    }

    private static Reader open(InputStream object) throws Exception {
        try (object) {
            byte[] bytes = object.readAllBytes();
            return new Reader(HADOOP, Reader.stream(new FSDataInputStream(new InMemory(bytes))), Reader.length(bytes.length));
        }
    }

    private static final class InMemory extends ByteArrayInputStream implements Seekable, PositionedReadable {
        InMemory(byte[] bytes) {
            super(bytes);
        }

        public void seek(long to) {
            pos = (int) to;
        }

        public long getPos() {
            return pos;
        }

        public boolean seekToNewSource(long to) {
            return false;
        }

        public int read(long from, byte[] into, int offset, int length) {
            readFully(from, into, offset, length);
            return length;
        }

        public void readFully(long from, byte[] into, int offset, int length) {
            System.arraycopy(buf, (int) from, into, offset, length);
        }

        public void readFully(long from, byte[] into) {
            readFully(from, into, 0, into.length);
        }
    }
}

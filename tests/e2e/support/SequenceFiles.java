import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.util.ReflectionUtils;

/** Hadoop's own writer and reader. Each line of input is a request, and gets one line of reply. */
public class SequenceFiles {
    static final Configuration CONF = new Configuration();

    public static void main(String[] arguments) throws Exception {
        FileSystem files = new RawLocalFileSystem();
        files.initialize(java.net.URI.create("file:///"), CONF);
        CONF.setInt("io.seqfile.compress.blocksize", 20_000);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            String[] words = line.split("\t", -1);
            System.out.println(words[0].equals("write") ? write(words) : read(files, words));
        }
    }

    /** write, path, layout, codec, key class, and then `key value` or `sync` for each entry. */
    static String write(String[] words) throws Exception {
        var codecClass = Class.forName("org.apache.hadoop.io.compress." + words[3]);
        var codec = (CompressionCodec) ReflectionUtils.newInstance(codecClass, CONF);
        boolean textKeys = words[4].equals("Text");
        try (var stream = new FSDataOutputStream(new FileOutputStream(words[1]), null);
                var writer = SequenceFile.createWriter(
                        CONF,
                        SequenceFile.Writer.stream(stream),
                        SequenceFile.Writer.keyClass(textKeys ? Text.class : LongWritable.class),
                        SequenceFile.Writer.valueClass(Text.class),
                        SequenceFile.Writer.compression(SequenceFile.CompressionType.valueOf(words[2]), codec))) {
            for (String entry : Arrays.copyOfRange(words, 5, words.length)) {
                String[] pair = entry.split(" ", 2);
                if (pair.length == 1) {
                    writer.sync();
                } else {
                    Writable key = textKeys ? new Text(pair[0]) : new LongWritable(Long.parseLong(pair[0]));
                    writer.append(key, new Text(pair[1]));
                }
            }
        }
        return "";
    }

    /** read, path, start, end: the records of that split, as MapReduce's record reader takes them. */
    static String read(FileSystem files, String[] words) throws Exception {
        long start = Long.parseLong(words[2]), end = Long.parseLong(words[3]);
        var records = new StringJoiner("\t");
        try (var stream = files.open(new Path(words[1]));
                var reader = new SequenceFile.Reader(
                        CONF,
                        SequenceFile.Reader.stream(stream),
                        SequenceFile.Reader.length(new File(words[1]).length()))) {
            if (start > reader.getPosition()) {
                reader.sync(start);
            }
            var key = (Writable) ReflectionUtils.newInstance(reader.getKeyClass(), CONF);
            var value = new Text();
            long position = reader.getPosition();
            boolean more = position < end;
            while (more && reader.next(key, value) && !(position >= end && reader.syncSeen())) {
                records.add(key + " " + value);
                position = reader.getPosition();
            }
        }
        return records.toString();
    }
}

import java.io.IOException;
import java.io.OutputStream;
import java.util.zip.GZIPOutputStream;

/** Lines into gzip, gathered first so that zlib is called seldom. */
final class Gzip extends GZIPOutputStream {
    private final byte[] gathered = new byte[256 << 10];
    private int held;

    Gzip(OutputStream out, int level) throws IOException {
        super(out, 64 << 10);
        def.setLevel(level);
    }

    void line(byte[] value) throws IOException {
        if (held + value.length >= gathered.length) {
            drain();
        }
        System.arraycopy(value, 0, gathered, held, value.length);
        held += value.length;
        gathered[held++] = '\n';
    }

    @Override
    public void finish() throws IOException {
        drain();
        super.finish();
    }

    private void drain() throws IOException {
        write(gathered, 0, held);
        held = 0;
    }
}

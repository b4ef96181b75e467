import java.io.IOException;
import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.function.Consumer;

/** The lines of a stream as bytes, never decoded, found eight bytes at a time. */
final class Lines {
    private static final VarHandle LONGS = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final long ONES = 0x0101010101010101L;

    static void each(InputStream stream, Consumer<byte[]> take) throws IOException {
        try (stream) {
            byte[] buffer = new byte[1 << 20];
            int held = 0;
            for (int count; (count = stream.readNBytes(buffer, held, buffer.length - held)) > 0; ) {
                held += count;
                int start = 0;
                for (int end; (end = lineBreak(buffer, start, held)) < held; start = end + 1) {
                    take.accept(Arrays.copyOfRange(buffer, start, end));
                }
                held -= start;
                System.arraycopy(buffer, start, buffer, 0, held);
            }
        }
    }

    private static int lineBreak(byte[] bytes, int at, int end) {
        for (; at + 8 <= end; at += 8) {
            long word = (long) LONGS.get(bytes, at) ^ ('\n' * ONES);
            long zeroes = (word - ONES) & ~word & (0x80 * ONES);
            if (zeroes != 0) {
                return at + Long.numberOfTrailingZeros(zeroes) / 8;
            }
        }
        while (at < end && bytes[at] != '\n') {
            at++;
        }
        return at;
    }
}

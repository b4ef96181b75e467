import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.net.URI;
import java.util.List;
import software.amazon.awssdk.core.checksums.RequestChecksumCalculation;
import software.amazon.awssdk.core.checksums.ResponseChecksumValidation;
import software.amazon.awssdk.core.sync.RequestBody;
import software.amazon.awssdk.http.apache.ApacheHttpClient;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.ObjectIdentifier;
import software.amazon.awssdk.services.s3.model.S3Object;

/** A bucket and a prefix, on the AWS SDK with its optional checksums off. */
record Bucket(String name, String prefix) {
    private static final S3Client S3 = S3Client.builder()
            .endpointOverride(URI.create(System.getenv("AWS_ENDPOINT_URL")))
            .forcePathStyle(true)
            .httpClientBuilder(ApacheHttpClient.builder())
            .requestChecksumCalculation(RequestChecksumCalculation.WHEN_REQUIRED)
            .responseChecksumValidation(ResponseChecksumValidation.WHEN_REQUIRED)
            .build();

    /** An object in the making, which is uploaded without another copy. */
    static final class Body extends ByteArrayOutputStream {
        Body() {
            super(64 << 20);
        }

        InputStream stream() {
            return new ByteArrayInputStream(buf, 0, count);
        }
    }

    static Bucket of(String url) {
        String[] parts = url.substring("s3://".length()).split("/", 2);
        return new Bucket(parts[0], parts[1]);
    }

    List<String> keys() {
        return S3.listObjectsV2Paginator(list -> list.bucket(name).prefix(prefix))
                .contents().stream().map(S3Object::key).toList();
    }

    InputStream open(String key) {
        return S3.getObject(get -> get.bucket(name).key(key));
    }

    void put(String key, Body body) {
        S3.putObject(put -> put.bucket(name).key(key),
                RequestBody.fromContentProvider(body::stream, body.size(), "application/octet-stream"));
    }

    /** Fails if another has written that key. */
    void claim(String key) {
        S3.putObject(put -> put.bucket(name).key(key).ifNoneMatch("*"), RequestBody.fromString(key));
    }

    void delete(List<String> keys) {
        for (int start = 0; start < keys.size(); start += 1000) {
            List<ObjectIdentifier> batch = keys.subList(start, Math.min(start + 1000, keys.size())).stream()
                    .map(key -> ObjectIdentifier.builder().key(key).build()).toList();
            S3.deleteObjects(delete -> delete.bucket(name).delete(all -> all.objects(batch).quiet(true)));
        }
    }
}

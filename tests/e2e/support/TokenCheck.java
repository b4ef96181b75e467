import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands where MSK asks IAM: notes each signed URL, and ends its session soon after the signing. */
public class TokenCheck implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

    public synchronized void handle(Callback[] callbacks) throws java.io.IOException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback check) {
                String url = new String(Base64.getUrlDecoder().decode(check.tokenValue()));
                Files.writeString(Path.of("tokens"), url + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
                String date = url.replaceAll(".*X-Amz-Date=(\\w+).*", "$1");
                long signed = OffsetDateTime.parse(date, DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX")).toEpochSecond();
                long expires = (signed + Long.getLong("token.seconds")) * 1000;
                if (expires < System.currentTimeMillis() || url.contains("X-Amz-Credential=stranger")) {
                    check.error("invalid_token", null, null);
                } else {
                    check.token(new Token(check.tokenValue(), Set.of(), expires, "role", null));
                }
            }
        }
    }

    public void close() {}
}

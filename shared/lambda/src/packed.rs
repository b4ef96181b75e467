//! `MILLRACE_SETTINGS`: many settings in one variable, since a template cannot make variables from a list.
//!
//! It reads `fan.key=user.id; roll.codec=zstd; kafka.compression.codec=zstd`.

use millrace_config::{Environment, commands};
use millrace_engine::{Error, Result};

const VARIABLE: &str = "MILLRACE_SETTINGS";

/// The stack's permissions and triggers are made to fit these, so only its parameters may set them.
const WIRED: &[&str] = &["source", "to", "topic", "pointers", "table", "move-within", "time-zone"];

/// Gives each packed setting its own variable, which beats one that is there.
pub fn unpack(mut environment: Environment) -> Result<Environment> {
    let packed = environment.remove(VARIABLE).unwrap_or_default();
    let mut named = Environment::new();
    for (index, entry) in packed.split(';').map(str::trim).enumerate().filter(|(_, entry)| !entry.is_empty())
    {
        // The entry is not repeated: it may be part of a password.
        let malformed = || Error::usage(format!("{VARIABLE}: entry {} is not job.setting=value", index + 1));
        let (path, value) = entry.split_once('=').ok_or_else(malformed)?;
        let (job, name) = path.trim().split_once('.').ok_or_else(malformed)?;
        let (name, value) = (name.to_lowercase().replace('_', "-"), value.trim().to_owned());
        let variable = match job {
            "kafka" => format!("MILLRACE_KAFKA_{}", name.replace(['.', '-'], "_").to_uppercase()),
            _ if WIRED.contains(&name.as_str()) => {
                return Err(Error::usage(format!(
                    "{VARIABLE}: {path} is set by the stack's parameters alone"
                )));
            }
            _ => variable(job, &name).ok_or_else(|| {
                Error::usage(format!("{VARIABLE}: {job} has no setting {name:?} of its own"))
            })?,
        };
        // split writes fan's pointers, so it has to filter, read and order objects as fan is told to.
        environment.extend(self::variable("split", &name).filter(|_| job == "fan").zip(Some(value.clone())));
        named.insert(variable, value);
    }
    environment.extend(named);
    Ok(environment)
}

fn variable(job: &str, name: &str) -> Option<String> {
    let mut own = commands::find(job)?.own_settings();
    own.find(|setting| setting.name == name && !setting.is_common()).map(|setting| setting.variable(job))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(packed: &str) -> Result<Vec<String>> {
        let given = [(VARIABLE, packed), ("MILLRACE_BUNDLE_MAX_AGE", "5m")];
        let environment = unpack(given.map(|(name, value)| (name.into(), value.into())).into())?;
        Ok(environment
            .iter()
            .map(|(name, value)| format!("{}={value}", &name["MILLRACE_".len()..]))
            .collect())
    }

    #[test]
    fn each_entry_becomes_a_variable_and_split_follows_fan() {
        let packed = "split.format=csv; fan.format=json;fan.key = a=b; fan.takeover=9s; bundle.max_age=1h; \
                      kafka.linger.ms=5;";
        let expected = [
            "BUNDLE_MAX_AGE=1h",
            "FAN_FORMAT=json",
            "FAN_KEY=a=b",
            "FAN_TAKEOVER=9s",
            "KAFKA_LINGER_MS=5",
            "SPLIT_FORMAT=csv",
            "SPLIT_KEY=a=b",
        ];
        assert_eq!(unpacked(packed).unwrap(), expected);
    }

    #[test]
    fn a_wrong_entry_is_refused_without_its_value() {
        for packed in
            ["roll.codek=hunter2", "hunter2", "codec=hunter2", "roll.to=hunter2", "fan.state=hunter2"]
        {
            assert!(!unpacked(packed).unwrap_err().message.contains("hunter2"), "{packed}");
        }
    }
}

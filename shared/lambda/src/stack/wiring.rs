//! How a stack's jobs feed each other. No job sees this by itself, and a loop would never end.

use millrace_engine::{Error, Result, roll::Topics};
use serde::Deserialize;

/// Each folder is `bucket/prefix`. The fields of a job that is off are empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Wiring {
    fan_topic: String,
    fan_reads: String,
    roll_topic: String,
    /// With its escapes.
    roll_writes: String,
    bundle_reads: String,
    /// With its escapes.
    bundle_writes: String,
    pieces: String,
}

impl Wiring {
    pub fn check(&self) -> Result<()> {
        let Wiring { fan_topic, fan_reads, roll_writes, bundle_reads, bundle_writes, pieces, .. } = self;
        let rolls_what_fan_writes = !fan_topic.is_empty()
            && match self.roll_topic.parse() {
                Ok(Topics::List(names)) => names.contains(fan_topic),
                Ok(Topics::Pattern(pattern)) => pattern.is_match(fan_topic),
                Err(_) => false,
            };
        let comes_back = may_reach(roll_writes, fan_reads)
            || may_reach(roll_writes, bundle_reads) && may_reach(bundle_writes, fan_reads);
        let refusal = if rolls_what_fan_writes && comes_back {
            format!(
                "what roll writes to s3://{roll_writes} would reach {fan_topic} again through s3://{fan_reads}, \
                 without end: change RollPrefix or FanPrefix"
            )
        } else if let Some(folder) = [fan_reads, pieces].into_iter().find(|at| overlap(at, bundle_reads)) {
            format!(
                "bundle would delete files in s3://{folder} before fan has read them: change BundlePrefix"
            )
        } else if !pieces.is_empty() && [roll_writes, bundle_writes].iter().any(|to| to.starts_with(pieces)) {
            format!("s3://{pieces} is for split's pieces alone: change PiecesPrefix")
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}

fn overlap(one: &str, other: &str) -> bool {
    !one.is_empty() && !other.is_empty() && (one.starts_with(other) || other.starts_with(one))
}

/// Whether a key made from `template` can be below `folder`.
fn may_reach(template: &str, folder: &str) -> bool {
    match template.split_once('%') {
        // Records choose a field's value, but a time is no folder's name.
        Some((fixed, rest)) if rest.starts_with('{') => overlap(fixed, folder),
        _ => !folder.is_empty() && template.starts_with(folder),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(changes: Value) -> Result<()> {
        let mut wiring = json!({
            "FanTopic": "orders", "FanReads": "b/in/", "RollTopic": "orders", "RollWrites": "b/out/%Y/",
            "BundleReads": "b/small/", "BundleWrites": "b/in/bundles/%Y/",
        });
        changes.as_object().unwrap().iter().for_each(|(name, value)| wiring[name] = value.clone());
        Wiring::deserialize(wiring).unwrap().check()
    }

    #[test]
    fn a_chain_is_allowed() {
        for changes in [
            json!({}),
            json!({"RollWrites": "b/%Y/"}),
            json!({"RollWrites": "b2/in/%Y/"}),
            json!({"RollWrites": "b/in/%Y/", "RollTopic": "other"}),
            json!({"RollWrites": "b/small/%Y/", "BundleWrites": "b/large/"}),
            json!({"FanTopic": "", "FanReads": "", "RollWrites": "b/in/"}),
        ] {
            assert!(check(changes.clone()).is_ok(), "{changes}");
        }
    }

    #[test]
    fn a_loop_or_a_race_is_refused() {
        for changes in [
            json!({"RollWrites": "b/in/archive/%Y/"}),
            json!({"RollWrites": "b/in/%Y/", "RollTopic": "a,orders"}),
            json!({"RollWrites": "b/%{tenant}/", "RollTopic": "^ord"}),
            json!({"RollWrites": "b/small/%Y/"}),
            json!({"FanReads": "b/", "BundleReads": ""}),
            json!({"BundleReads": "b/in/small/"}),
            json!({"Pieces": "b/small/pieces/"}),
            json!({"Pieces": "b/in/bundles/"}),
        ] {
            assert!(check(changes.clone()).is_err(), "{changes}");
        }
    }
}

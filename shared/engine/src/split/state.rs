//! What split stores for each source, and the names of its pieces.

use millrace_codec::{Codec, Position, Reading};
use serde::{Deserialize, Serialize};

use super::{Cut, source::Input};
use crate::{Location, stored};

/// What the pieces depend on. A run with other settings is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub to: Location,
    pub lines: Option<u64>,
    pub size: Option<u64>,
    pub codec: Option<Codec>,
    pub reading: Reading,
    pub topic: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub source: String,
    pub settings: Settings,
    pub names: Names,
    #[serde(flatten)]
    pub mark: Mark,
    /// fan reads this too, to tell whether the source's claim is made good.
    pub finished: bool,
    /// After a repair, some pieces ahead may exist already.
    pub keep_existing: bool,
}

/// A place between two pieces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub pieces: u64,
    pub position: Option<Position>,
}

/// A commit's follow-up: announcing its pieces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub made_from: Mark,
    pub pieces: Vec<Location>,
    pub reading: Reading,
}

/// A piece is `<stem>-<source><settings>-<number><extension>`, and then its codec's extension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// Up to the hash of the source.
    pub of_source: Location,
    /// Up to the number.
    pub of_settings: Location,
    pub extension: String,
}

impl Settings {
    pub fn new(cut: &Cut, topic: Option<&str>) -> Settings {
        let Cut { to, at, codec, reading } = cut.clone();
        Settings { to, lines: at.lines, size: at.size, codec, reading, topic: topic.map(str::to_owned) }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("settings have only string keys")
    }
}

impl Progress {
    pub fn new(input: &Input, settings: Settings) -> Progress {
        let names = Names::new(&input.name, &input.id, &settings);
        Progress {
            source: input.to_string(),
            settings,
            names,
            mark: Mark::default(),
            finished: false,
            keep_existing: false,
        }
    }
}

impl Names {
    fn new(mut name: &str, id: &str, settings: &Settings) -> Names {
        let is_codec =
            |extension: &str| ["gz", "gzip", "zst", "zstd"].contains(&&*extension.to_ascii_lowercase());
        let last_extension = |name: &'_ str| name.rfind('.').filter(|&dot| !name[dot..].contains(['/', '-']));
        while let Some(dot) = last_extension(name).filter(|&dot| is_codec(&name[dot + 1..])) {
            name = &name[..dot];
        }
        let (stem, extension) = name.split_at(last_extension(name).unwrap_or(name.len()));
        let of_source = settings.to.join(&format!("{stem}-{}", &id[..12]));
        let variety = hex::encode(&stored::digest(&[&settings.to_json()])[..2]);
        let of_settings = Location::new(&of_source.bucket, format!("{}{variety}-", of_source.key));
        Names { of_source, of_settings, extension: extension.to_owned() }
    }

    /// Nine digits keep the order up to a billion pieces.
    pub fn piece(&self, number: u64, codec: Codec) -> Location {
        let Location { bucket, key } = &self.of_settings;
        Location::new(bucket, format!("{key}{number:09}{}{}", self.extension, codec.extension()))
    }
}

/// The hash that a piece shares with the others of its source, if `name` is a piece's.
pub fn series_of(name: &str) -> Option<&str> {
    let mut parts = name.rsplit('-');
    let (number, hash, _stem) = (parts.next()?.split('.').next()?, parts.next()?, parts.next()?);
    let is_number = number.len() == 9 && number.bytes().all(|byte| byte.is_ascii_digit());
    (is_number && hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_keep_their_extension_and_are_known_by_name() {
        let (to, reading) = (Location::new("b", "p/"), Reading::default());
        let settings = Settings { to, lines: Some(1), size: None, codec: None, reading, topic: None };
        for (source, stem, extension) in [
            ("big.CSV.gz", "p/big-", "-000000007.CSV.zst"),
            ("v1.2/log", "p/v1.2/log-", "-000000007.zst"),
            ("app.2027-01-01.gz.zst", "p/app.2027-01-01-", "-000000007.zst"),
        ] {
            let piece = Names::new(source, "0123456789abcdef", &settings).piece(7, Codec::Zstd);
            assert!(piece.key.starts_with(stem) && piece.key.ends_with(extension), "{piece}");
            assert!(
                series_of(piece.name()).is_some_and(|series| series.starts_with("0123456789ab")),
                "{piece}"
            );
        }
        assert_eq!(series_of("app-2027-01-01.log"), None);
    }
}

//! Failures, sorted by what the caller does next.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The settings are wrong: change them.
    Usage,
    /// The surroundings refuse (denied, no such bucket): mend them, and run again.
    Failed,
    /// A request timed out or was throttled, and may or may not have taken effect: try again.
    Transient,
    /// Another run has taken the work over: stand down.
    Fenced,
    /// Something that the guarantees rest on is gone: only `millrace repair` helps.
    Stopped,
}

impl ErrorKind {
    /// As reports and a function's errors spell it.
    pub fn name(self) -> &'static str {
        match self {
            ErrorKind::Usage => "Usage",
            ErrorKind::Failed => "Failed",
            ErrorKind::Transient => "Transient",
            ErrorKind::Fenced => "Fenced",
            ErrorKind::Stopped => "Stopped",
        }
    }
}

/// The message names the thing at fault and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn failed(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Failed, message)
    }

    pub fn transient(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Transient, message)
    }

    pub fn fenced(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Fenced, message)
    }

    /// Whether trying again may help, with nothing changed.
    pub fn passes(&self) -> bool {
        matches!(self.kind, ErrorKind::Transient | ErrorKind::Fenced)
    }

    /// `repair` is what follows `millrace repair` in the command that explains the way out.
    pub fn stopped(what_happened: impl std::fmt::Display, repair: &str) -> Error {
        Error::new(ErrorKind::Stopped, format!("{what_happened}. To go on, see `millrace repair {repair}`"))
    }
}

/// `text` as one word of a command that an operator will paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.to_owned();
    }
    if !text.contains(|character: char| character.is_control() || character == '`') {
        return format!("'{}'", text.replace('\'', r"'\''"));
    }
    // These would not come through a terminal, or would seem to end the command in a message.
    let escaped = text
        .bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\x{byte:02x}") });
    format!("$'{}'", escaped.collect::<String>())
}

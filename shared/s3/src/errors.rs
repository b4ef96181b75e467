//! The SDK's errors, sorted into the engine's kinds.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use millrace_engine::{Error, ErrorKind, Location};

/// A request that failed after the SDK's own retries.
pub struct Failure {
    status: Option<u16>,
    code: String,
    detail: String,
    no_credentials: bool,
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Failure {
        let status = error.raw_response().map(|response| response.status().as_u16());
        let detail = match (error.code(), error.message(), status) {
            (Some(code), Some(message), _) => format!("{code}: {message}"),
            (Some(code), None, _) => code.to_owned(),
            (None, _, Some(status)) if status >= 300 => format!("HTTP {status}"),
            _ => causes(&error),
        };
        let unsent = match &error {
            SdkError::DispatchFailure(failure) => !failure.is_io() && !failure.is_timeout(),
            other => matches!(other, SdkError::ConstructionFailure(_)),
        };
        let no_credentials = unsent && ["credential", "region"].iter().any(|word| detail.contains(word));
        Failure { status, code: error.code().unwrap_or_default().to_owned(), detail, no_credentials }
    }
}

/// An error's text with that of its causes.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}

impl Failure {
    pub fn coded(code: &str, message: &str) -> Failure {
        Failure {
            status: None,
            code: code.to_owned(),
            detail: format!("{code}: {message}"),
            no_credentials: false,
        }
    }

    /// Codes come first, because a copy or a completion can fail with status 200.
    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }

    pub fn has_status(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    pub fn is_precondition(&self) -> bool {
        self.is("PreconditionFailed") || self.has_status(412)
    }

    /// `verb` completes "cannot … s3://…", and `permission` is the IAM action that it takes.
    pub fn during(&self, verb: &str, at: &Location, permission: &str) -> Error {
        let passing = [
            "RequestTimeout",
            "SlowDown",
            "ThrottlingException",
            "KMS.ThrottlingException",
            "InternalError",
            "OperationAborted",
            "BadDigest",
            "IncompleteBody",
        ];
        let identity = ["InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"];
        let (kind, advice) = if self.is("NoSuchBucket") {
            (ErrorKind::Failed, format!("Create the bucket {}, or check its name", at.bucket))
        } else if self.no_credentials || identity.contains(&&*self.code) {
            (ErrorKind::Failed, "Check the AWS credentials and AWS_REGION".to_owned())
        } else if self.is("RequestTimeTooSkewed") {
            // A run that was frozen after signing gets this too.
            (ErrorKind::Transient, "Check this machine's clock, and run again".to_owned())
        } else if self.has_status(403) || self.is("AccessDenied") {
            (ErrorKind::Failed, format!("Allow {permission} on it, and the use of its KMS key if it has one"))
        } else if self.has_status(301) || self.is("AuthorizationHeaderMalformed") {
            (ErrorKind::Failed, "Set AWS_REGION to the bucket's region".to_owned())
        } else if self.status.is_none() && self.code.is_empty() {
            (ErrorKind::Transient, "Check the network and AWS_ENDPOINT_URL, and run again".to_owned())
        } else if passing.contains(&&*self.code) || !matches!(self.status, Some(300..=407 | 409..=428 | 501))
        {
            (ErrorKind::Transient, "Run again".to_owned())
        } else {
            (ErrorKind::Failed, "The store refuses this request".to_owned())
        };
        Error::new(kind, format!("cannot {verb} {at}: {}. {advice}", self.detail.trim_end_matches('.')))
    }
}

//! librdkafka's errors, sorted into the engine's kinds.

use millrace_engine::{Error, ErrorKind};
use rdkafka::{
    bindings as sys,
    types::{RDKafkaErrorCode as Name, RDKafkaRespErr as Code},
};

use crate::native::{Owned, string};

pub const NO_ERROR: Code = Code::RD_KAFKA_RESP_ERR_NO_ERROR;

#[derive(Clone, Debug)]
pub struct Failure {
    pub name: Name,
    pub detail: String,
}

impl Failure {
    /// An empty `detail` stands for the code's own description.
    pub fn new(code: Code, detail: String) -> Failure {
        // SAFETY: the description is a static string.
        let detail = if detail.is_empty() { unsafe { string(sys::rd_kafka_err2str(code)) } } else { detail };
        Failure { name: code.into(), detail }
    }

    pub fn check(code: Code, detail: impl FnOnce() -> String) -> Result<(), Failure> {
        if code == NO_ERROR { Ok(()) } else { Err(Failure::new(code, detail())) }
    }

    /// # Safety
    /// `error` is null or valid.
    pub unsafe fn check_borrowed(error: *const sys::rd_kafka_error_t) -> Result<(), Failure> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: promised by the caller.
        unsafe {
            Failure::check(sys::rd_kafka_error_code(error), || string(sys::rd_kafka_error_string(error)))
        }
    }

    /// # Safety
    /// `error` is null, or valid and ours to free.
    pub unsafe fn check_owned(error: *mut sys::rd_kafka_error_t) -> Result<(), Failure> {
        // SAFETY: promised by the caller.
        unsafe {
            let _owner = Owned::new(error, sys::rd_kafka_error_destroy);
            Failure::check_borrowed(error)
        }
    }

    /// `action` completes "cannot …".
    pub fn during(&self, action: &str) -> Error {
        let (kind, advice) = match self.name {
            Name::Fenced | Name::ProducerFenced | Name::InvalidProducerEpoch => (ErrorKind::Fenced, ""),
            Name::TopicAuthorizationFailed
            | Name::GroupAuthorizationFailed
            | Name::ClusterAuthorizationFailed
            | Name::TransactionalIdAuthorizationFailed => {
                (ErrorKind::Failed, ". Allow it in the cluster's ACLs or IAM policy")
            }
            Name::Authentication | Name::SaslAuthenticationFailed | Name::SSL => {
                (ErrorKind::Failed, ". Check --auth, the credentials and the certificates")
            }
            Name::InvalidTopic | Name::InvalidPartitions | Name::InvalidArgument => (ErrorKind::Usage, ""),
            Name::MessageSizeTooLarge | Name::MessageBatchTooLarge => {
                (ErrorKind::Failed, ". Raise the topic's max.message.bytes, or lower --max-record-size")
            }
            Name::InvalidRecord
            | Name::InvalidTimestamp
            | Name::InvalidConfig
            | Name::InvalidReplicationFactor
            | Name::InvalidTransactionTimeout
            | Name::PolicyViolation
            | Name::UnsupportedFeature
            | Name::UnsupportedVersion
            | Name::NotImplemented
            | Name::BadCompression
            | Name::BadMessage => (ErrorKind::Failed, ""),
            _ => (ErrorKind::Transient, ""),
        };
        Error::new(kind, format!("cannot {action}: {}{advice}", self.detail.trim_end_matches('.')))
    }
}

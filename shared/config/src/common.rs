//! The settings that have no command in their name.

use crate::Setting;

pub const BROKERS: Setting =
    Setting::value("brokers", "HOSTS", "Kafka's brokers, as host:port,… or an MSK cluster's ARN");
pub const AUTH: Setting = Setting::value(
    "auth",
    "MODE",
    "none, tls, iam, scram or plain. By default none or, given an ARN, the first of iam, tls and none that MSK offers",
);
pub const SECRET: Setting = Setting::value(
    "secret",
    "ARN",
    "The Secrets Manager secret with username and password or, for tls, with certificate and privateKey",
);
pub const CA_SECRET: Setting =
    Setting::value("ca-secret", "ARN", "The secret with the certificate of the brokers' private authority");
pub const CONFIG: Setting = Setting::value("config", "FILE", "A TOML file of settings");
pub const JSON: Setting = Setting::switch("json", "Print one JSON report on standard output");
pub const STATE: Setting = Setting::value(
    "state",
    "URL",
    "An s3:// folder for state and claims. By default _millrace/ in the bucket that the job reads, or else writes",
);
pub const FOLLOW: Setting = Setting::switch("follow", "Keep running; stop cleanly on SIGINT or SIGTERM");

/// Every command takes these.
pub const ALWAYS: &[Setting] = &[BROKERS, AUTH, SECRET, CA_SECRET, CONFIG, JSON];

/// With those that a command lists among its own if it takes them.
pub const ALL: &[Setting] = &[BROKERS, AUTH, SECRET, CA_SECRET, CONFIG, JSON, STATE, FOLLOW];

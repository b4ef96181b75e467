//! `millrace listen`, `exec` and `tail`, which only the command line runs.

use std::time::Duration;

use millrace_engine::{Error, Result, roll::Start};

use super::topic_name;
use crate::{Command, Setting, Settings, common};

const TOPIC: Setting =
    Setting::value("topic", "NAME", "The topic that gets the lines. With none they are printed");
const PARTITIONS: Setting = super::fan::PARTITIONS;
const MAX_BYTES: Setting =
    Setting::value("max-bytes", "SIZE", "How much of a record the printed hex dump shows").default("16");

const BIND: Setting =
    Setting::value("bind", "ADDRESS", "Where to listen. Whoever reaches it can write").default("127.0.0.1");
const PORT: Setting = Setting::value("port", "N", "The TCP port; 0 takes a free one").default("44444");
const MAX_LINE_LENGTH: Setting =
    Setting::value("max-line-length", "N", "The most characters in a line, with its line break")
        .default("512");
const MAX_CONNECTIONS: Setting =
    Setting::value("max-connections", "N", "Further clients are refused").default("256");
const NO_ACK: Setting = Setting::switch("no-ack", "Do not answer OK; failures are still answered");

const COMMAND: Setting = Setting::trailing("command", "COMMAND", "The program, and its arguments");
const RESTART: Setting = Setting::switch("restart", "Run the command again whenever it ends");
const RESTART_AFTER: Setting =
    Setting::value("restart-after", "TIME", "With --restart, the pause between runs").default("10s");

const FROM: Setting =
    Setting::value("from", "START", "earliest, latest or a time such as 2027-01-02T09:00:00Z")
        .default("earliest");

pub static LISTEN: Command = Command {
    name: "listen",
    about: "Take lines over TCP, and answer OK once Kafka has each",
    examples: &[
        "millrace listen    # print what `telnet localhost 44444` sends",
        "millrace listen --topic logs --port 5140 --max-line-length 8192",
    ],
    settings: &[&[TOPIC, BIND, PORT, MAX_LINE_LENGTH, MAX_CONNECTIONS, NO_ACK, PARTITIONS, MAX_BYTES]],
    job: None,
};

pub static EXEC: Command = Command {
    name: "exec",
    about: "Run a command, and make a record of each line that it prints",
    examples: &[
        "millrace exec --topic rows -- cat rows.csv",
        "millrace exec --topic logs --restart -- tail -n 0 -F /var/log/app.log",
        "millrace exec -- sh -c 'dmesg | grep usb'    # print the records",
    ],
    settings: &[&[COMMAND, TOPIC, RESTART, RESTART_AFTER, PARTITIONS, MAX_BYTES]],
    job: None,
};

pub static TAIL: Command = Command {
    name: "tail",
    about: "Print a topic's committed records; with --json, each whole as an envelope",
    examples: &[
        "millrace tail --topic orders --from latest --follow",
        "millrace tail --topic orders.dead-letters --json | jq -r .value",
    ],
    settings: &[&[TOPIC.help("The topic to read"), FROM, MAX_BYTES, common::FOLLOW]],
    job: None,
};

/// Where lines go.
pub enum Output {
    Topic { name: String, partitions: i32 },
    Logger { max_bytes: usize },
}

pub struct Listen {
    pub output: Output,
    pub bind: String,
    pub port: u16,
    pub max_line_length: usize,
    pub max_connections: usize,
    pub acknowledge: bool,
}

pub struct Exec {
    pub output: Output,
    pub program: String,
    pub arguments: Vec<String>,
    pub restart_after: Option<Duration>,
}

pub struct Tail {
    pub topic: String,
    pub from: Start,
    pub max_bytes: usize,
    pub follow: bool,
}

pub fn listen(settings: &Settings) -> Result<Listen> {
    let count = |setting, max| settings.present(setting, settings.number(setting, 1..=max)?);
    Ok(Listen {
        output: output(settings)?,
        bind: settings.require(&BIND)?,
        port: settings.present(&PORT, settings.number(&PORT, 0..=u16::MAX)?)?,
        max_line_length: count(&MAX_LINE_LENGTH, 4 << 20)?,
        max_connections: count(&MAX_CONNECTIONS, 100_000)?,
        acknowledge: !settings.switch(&NO_ACK)?,
    })
}

pub fn exec(settings: &Settings) -> Result<Exec> {
    let mut words = settings.list(&COMMAND).into_iter();
    let program = words.next().ok_or_else(|| Error::usage("exec needs a command, after --"))?;
    let pause = settings.present(&RESTART_AFTER, settings.duration(&RESTART_AFTER)?)?;
    let restart_after = settings.switch(&RESTART)?.then_some(pause);
    Ok(Exec { output: output(settings)?, program, arguments: words.collect(), restart_after })
}

pub fn tail(settings: &Settings) -> Result<Tail> {
    Ok(Tail {
        topic: settings.present(&TOPIC, settings.parse(&TOPIC, topic_name)?)?,
        from: Start::parse(&settings.require::<String>(&FROM)?, "UTC")?,
        max_bytes: max_bytes(settings)?,
        follow: settings.switch(&common::FOLLOW)?,
    })
}

/// A command's output cannot be read again, so exec waits for Kafka however long that takes.
pub(crate) fn kafka_defaults(command: &Command) -> Vec<(String, String)> {
    Vec::from_iter((command.name == EXEC.name).then(|| ("message.timeout.ms".to_owned(), "0".to_owned())))
}

fn output(settings: &Settings) -> Result<Output> {
    let partitions = settings.present(&PARTITIONS, settings.number(&PARTITIONS, 1..=10_000)?)?;
    Ok(match settings.parse(&TOPIC, topic_name)? {
        Some(name) => Output::Topic { name, partitions },
        None => Output::Logger { max_bytes: max_bytes(settings)? },
    })
}

fn max_bytes(settings: &Settings) -> Result<usize> {
    Ok(settings.present(&MAX_BYTES, settings.size(&MAX_BYTES, 1 << 30)?)? as usize)
}

//! `millrace status`, `doctor` and `repair`. They take what they are not told from the jobs' own settings.

use millrace_engine::{
    Error, Job, Location, Result,
    fan::{Options as FanOptions, Target},
    operate::{Archives, Choice, Doctor, Repair, Subject, Survey},
    roll::{Start, Topics},
};

use super::{bundle, fan, reading, roll, split, topic_name};
use crate::{Command, Setting, Settings, common};

static JOBS: [&Command; 4] = [&split::COMMAND, &fan::COMMAND, &roll::COMMAND, &bundle::COMMAND];

pub const JOB: Setting =
    Setting::positional("job", "JOB", "fan, split, roll or bundle. By default each that is configured");
const SOURCE: Setting = Setting::source("The job's source");
const TOPIC: Setting = Setting::value("topic", "NAME", "The job's topic");
const TO: Setting = Setting::value("to", "URL", "The job's destination");
const NAME: Setting = roll::NAME.help("The --name of a second archive of the topic");

const REDO: Setting = Setting::switch("redo", "Make again what was committed and is gone");
const ACCEPT: Setting = Setting::switch("accept", "Go on without what is gone");
const FROM: Setting = Setting::value(
    "from",
    "START",
    "Go on from earliest, latest, group (the consumer group's offsets) or, for roll, a time",
);
const SKIP: Setting =
    Setting::value("skip", "LANE:OFFSET", "Make a dead letter of the pointer that a lane waits at");

pub const CHOICES: &[Setting] = &[REDO, ACCEPT, FROM, SKIP];
pub const NAMING: &[Setting] = &[JOB, SOURCE, TOPIC, fan::POINTERS, TO, NAME, common::STATE];

pub static STATUS: Command = Command {
    name: "status",
    about: "Show how the jobs stand: backlog, dead letters, the last roll, complete days and stops",
    examples: &[
        "millrace status --config millrace.toml    # each job that is configured",
        "millrace status --topic orders            # its fan, and archives whose state is beside fan's",
        "millrace status --topic events --to s3://lake/",
    ],
    settings: &[&[
        TOPIC.help("The topic. By default those of the configured jobs"),
        fan::POINTERS,
        TO.help("roll's destination, or just its bucket, to find its state by"),
        common::STATE,
    ]],
    job: Some(|settings| survey(settings).map(|survey| Job::Status(Box::new(survey)))),
};

pub static DOCTOR: Command = Command {
    name: "doctor",
    about: "Try each permission and setting that the jobs need, and say how to mend what fails",
    examples: &[
        "millrace doctor --config millrace.toml    # each job that is configured",
        "millrace doctor fan s3://landing/orders/ --topic orders",
        "millrace doctor roll --topic events --to 's3://lake/events/%Y-%m-%d/'",
    ],
    settings: &[NAMING],
    job: Some(|settings| doctor(settings).map(|jobs| Job::Doctor(Box::new(jobs)))),
};

pub static REPAIR: Command = Command {
    name: "repair",
    about: "Explain why a job has stopped, and the ways on; with a choice, carry that out",
    examples: &[
        "millrace repair fan --topic orders                # explain",
        "millrace repair fan --topic orders --skip 2:117   # carry out a choice that it offered",
        "millrace repair roll --topic events --state s3://lake/_millrace/ --from earliest",
    ],
    settings: &[
        NAMING,
        CHOICES,
        &[split::LINES, split::SIZE, split::CODEC, fan::SPREAD, fan::SOURCE_HEADERS, fan::MAX_RECORD_SIZE],
        reading::READING,
        reading::FILTERS,
    ],
    job: Some(|settings| repair(settings).map(Job::Repair)),
};

/// Whether the environment or the file sets the job up.
pub fn is_configured(settings: &Settings, job: &'static Command) -> bool {
    let its = settings.without_flags().of(job);
    job.own_settings()
        .any(|setting| [SOURCE.name, TOPIC.name, TO.name].contains(&setting.name) && its.is_set(setting))
}

/// Whether the job is configured with this topic.
fn has_topic(settings: &Settings, job: &'static Command, topic: &str) -> bool {
    let its = settings.without_flags().of(job).get::<Topics>(&TOPIC);
    its.is_ok_and(|topics| topics.is_some_and(|topics| topics.holds(topic)))
}

/// The job's settings under the flags. Those of a job on another topic have no say.
fn settings_of(settings: &Settings, job: &'static Command) -> Result<Settings> {
    let its = settings
        .of(job)
        .or_from(settings.command(), &settings.command().own_settings().copied().collect::<Vec<_>>());
    let is_another = settings.get::<String>(&TOPIC)?.is_some_and(|topic| {
        settings.without_flags().of(job).is_set(&TOPIC) && !has_topic(settings, job, &topic)
    });
    Ok(if is_another { its.unconfigured() } else { its })
}

/// The job that is named, or else those that are configured, or else the one that the flags suggest.
fn chosen_jobs(settings: &Settings) -> Result<Vec<&'static Command>> {
    let find = |name: &str| {
        let job = JOBS.into_iter().find(|job| job.name.eq_ignore_ascii_case(name));
        job.ok_or_else(|| format!("{name:?} is not fan, split, roll or bundle"))
    };
    if let Some(job) = settings.parse(&JOB, find)? {
        return Ok(vec![job]);
    }
    let topic = settings.get::<String>(&TOPIC)?;
    if settings.is_set(&TO) {
        return Ok(vec![&roll::COMMAND]);
    }
    let fits = |job| {
        topic.as_ref().map_or_else(|| is_configured(settings, job), |topic| has_topic(settings, job, topic))
    };
    let jobs: Vec<_> = JOBS.into_iter().filter(|job| fits(job)).collect();
    Ok(if jobs.is_empty() && topic.is_some() { vec![&fan::COMMAND] } else { jobs })
}

fn archives(roll: &Settings) -> Result<Option<Archives>> {
    let beside_objects = roll.get::<Location>(&TO)?.map(|to| Location::default_state(&to.bucket));
    let (state, name) = (roll.get(&common::STATE)?.or(beside_objects), roll.get(&NAME)?);
    Ok(roll.get(&TOPIC)?.zip(state).map(|(topics, state)| Archives { topics, name, state }))
}

fn survey(settings: &Settings) -> Result<Survey> {
    let topic = settings.parse(&TOPIC, topic_name)?;
    let mut fans: Vec<FanOptions> = Vec::new();
    for job in [&fan::COMMAND, &split::COMMAND, &bundle::COMMAND] {
        let its = settings_of(settings, job)?;
        let Some(name) = its.parse(&TOPIC, topic_name)? else { continue };
        let mut options = FanOptions::new(Target::new(&name));
        if job.name == fan::COMMAND.name {
            options = fan::delivery(&its, options.target)?;
        }
        options.target.pointers = its.parse(&fan::POINTERS, topic_name)?.unwrap_or(options.target.pointers);
        if fans.iter().all(|known| known.target.topic != name) {
            fans.push(options);
        }
    }
    let has_bundle = match &topic {
        Some(topic) => has_topic(settings, &bundle::COMMAND, topic),
        None => is_configured(settings, &bundle::COMMAND),
    };
    let bundle =
        has_bundle.then(|| bundle::options(&settings.without_flags().of(&bundle::COMMAND))).transpose()?;
    let archives = archives(&settings_of(settings, &roll::COMMAND)?)?;
    if fans.is_empty() && archives.is_none() && bundle.is_none() {
        return Err(Error::usage(
            "status needs --topic, or the jobs' settings: --config, or their variables",
        ));
    }
    Ok(Survey { fans, archives, bundle })
}

fn doctor(settings: &Settings) -> Result<Doctor> {
    let mut doctor = Doctor { state: settings.get(&common::STATE)?, ..Doctor::default() };
    for job in chosen_jobs(settings)? {
        let its = settings_of(settings, job)?;
        match job.name {
            "split" => doctor.split = Some(split::options(&its)),
            "fan" => doctor.fan = Some(fan::options(&its)),
            "roll" => doctor.roll = Some(roll::options(&its)),
            _ => doctor.bundle = Some(bundle::options(&its)),
        }
    }
    Ok(doctor)
}

fn repair(settings: &Settings) -> Result<Repair> {
    let is_named = settings.is_set(&JOB);
    let mut subjects = Vec::new();
    for job in chosen_jobs(settings)? {
        let its = settings_of(settings, job)?;
        subjects.push(match job.name {
            // It has a state for each source, and looking at them all can take hours.
            "split" if !is_named => continue,
            "split" => Subject::Split(Box::new(split::options(&its)?)),
            "fan" => Subject::Fan(Box::new(fan::delivery(&its, fan::target(&its)?)?)),
            "roll" => Subject::Roll(archives(&its)?.ok_or_else(|| {
                Error::usage("repair roll needs --topic, and roll's --state or --to to find its state by")
            })?),
            _ => Subject::Bundle(bundle::source(&its)?),
        });
    }
    if subjects.is_empty() {
        return Err(Error::usage("repair needs a job: run it as the message of the stop shows it"));
    }
    Ok(Repair { subjects, choice: choice(settings)? })
}

fn choice(settings: &Settings) -> Result<Option<Choice>> {
    if let Some(kept) = CHOICES.iter().find(|choice| settings.without_flags().is_set(choice)) {
        return Err(Error::usage(format!(
            "{} is named each time, not kept in a variable or the file",
            kept.flag()
        )));
    }
    let skip = |text: &str| {
        let parsed =
            text.split_once(':').and_then(|(lane, offset)| lane.parse().ok().zip(offset.parse().ok()));
        parsed
            .map(|(lane, offset)| Choice::Skip { lane, offset })
            .ok_or(format!("{text:?} is not LANE:OFFSET, as in 2:117"))
    };
    let from = match settings.get::<String>(&FROM)? {
        Some(start) if start.eq_ignore_ascii_case("group") => Some(Choice::FromGroup),
        Some(start) => {
            let zone: String = settings_of(settings, &roll::COMMAND)?.require(&roll::TIME_ZONE)?;
            Some(Choice::From(Start::parse(&start, &zone)?))
        }
        None => None,
    };
    let (redo, accept) = (settings.switch(&REDO)?, settings.switch(&ACCEPT)?);
    let named =
        [redo.then_some(Choice::Redo), accept.then_some(Choice::Accept), from, settings.parse(&SKIP, skip)?];
    match named.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [choice] => Ok(Some(choice)),
        _ => Err(Error::usage("name one choice: --redo, --accept, --from or --skip")),
    }
}

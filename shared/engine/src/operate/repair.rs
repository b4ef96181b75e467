//! `millrace repair`: explains the stops, or carries out the choice that the operator has named.

use super::{
    Archives,
    choices::{self, Choice, Offer, Stop},
};
use crate::{
    Context, Error, Result, bundle, fan,
    roll::{self, Start},
    split,
};

pub enum Subject {
    Fan(Box<fan::Options>),
    Split(Box<split::Options>),
    Roll(Archives),
    Bundle(bundle::Source),
}

pub struct Repair {
    /// With a choice, there is one.
    pub subjects: Vec<Subject>,
    pub choice: Option<Choice>,
}

pub async fn repair(context: &Context, options: &Repair) -> Result<()> {
    let Some(choice) = options.choice else {
        let mut findings = Findings::default();
        for subject in &options.subjects {
            findings.examine(context, subject).await?;
        }
        super::report(context, "stops", &findings.stops);
        super::report(context, "not_stopped", &findings.sound);
        return Ok(());
    };
    let [subject] = &options.subjects[..] else {
        return Err(Error::usage(format!("{choice} is for one job: name fan, split, roll or bundle")));
    };
    super::report(context, "repaired", &apply(context, subject, choice).await?);
    Ok(())
}

#[derive(Default)]
struct Findings {
    stops: Vec<Stop>,
    sound: Vec<String>,
}

impl Findings {
    async fn examine(&mut self, context: &Context, subject: &Subject) -> Result<()> {
        match subject {
            Subject::Fan(options) => {
                let (faults, target) = (fan::diagnose(context, options).await?, &options.target);
                let explained =
                    faults.iter().map(|fault| (fault.to_string(), target.repair(), choices::of_fan(fault)));
                self.add(format!("fan to {}", target.topic), explained);
            }
            Subject::Split(options) => {
                let stops = split::diagnose(context, options).await?.into_iter();
                self.add(
                    "split".into(),
                    stops.map(|stop| (stop.what, stop.repair, choices::of_split(stop.fault))),
                );
            }
            Subject::Roll(archives) => {
                for job in roll_jobs(context, archives).await? {
                    let fault = roll::diagnose(context, &job).await?;
                    let explained =
                        fault.map(|fault| (fault.to_string(), job.repair(), choices::of_roll(&fault)));
                    self.add(format!("roll of {}", job.topic), explained);
                }
            }
            Subject::Bundle(source) => {
                let lost = bundle::diagnose(context, source).await?;
                let explained = lost
                    .iter()
                    .map(|each| (each.to_string(), source.repair_arguments(), choices::of_bundle(&lost)));
                self.add(format!("bundle of {}", source.folder()), explained);
            }
        }
        Ok(())
    }

    /// Problems that have the same ways out are told together.
    fn add(&mut self, job: String, faults: impl IntoIterator<Item = (String, String, Vec<Offer>)>) {
        let before = self.stops.len();
        for (problem, arguments, choices) in faults {
            let command = format!("millrace repair {arguments}");
            match self.stops[before..]
                .last_mut()
                .filter(|last| last.command == command && last.choices == choices)
            {
                Some(last) => last.problems.push(problem),
                None => self.stops.push(Stop { job: job.clone(), problems: vec![problem], command, choices }),
            }
        }
        if self.stops.len() == before {
            self.sound.push(job);
        }
    }
}

/// Returns what had been wrong.
async fn apply(context: &Context, subject: &Subject, choice: Choice) -> Result<Vec<String>> {
    fn told(faults: &[impl ToString]) -> Vec<String> {
        faults.iter().map(ToString::to_string).collect()
    }
    let unfit = |job| Error::usage(format!("{choice} is no choice for {job}: leave it out to see what is"));
    match subject {
        Subject::Fan(options) => {
            let remedy = match choice {
                Choice::Accept => fan::Remedy::Accept,
                Choice::From(Start::Earliest) => fan::Remedy::FromEarliest,
                Choice::From(Start::Latest) => fan::Remedy::FromLatest,
                Choice::FromGroup => fan::Remedy::FromGroup,
                Choice::Skip { lane, offset } => fan::Remedy::Skip { lane, offset },
                Choice::Redo | Choice::From(Start::Time(_)) => return Err(unfit("fan")),
            };
            Ok(told(&fan::repair(context, options, remedy).await?))
        }
        Subject::Split(options) => {
            let remedy = match choice {
                Choice::Redo => split::Remedy::Redo,
                Choice::Accept => split::Remedy::Accept,
                _ => return Err(unfit("split")),
            };
            let stops = split::diagnose(context, options).await?;
            if stops.is_empty() {
                return Err(Error::usage("split is not stopped: there is nothing to repair"));
            }
            split::repair(context, options, remedy).await?;
            Ok(stops.into_iter().map(|stop| stop.what).collect())
        }
        Subject::Roll(archives) => {
            let remedy = match choice {
                Choice::Redo => roll::Remedy::Redo,
                Choice::Accept => roll::Remedy::Accept,
                Choice::From(start) => roll::Remedy::From(start),
                Choice::FromGroup => roll::Remedy::FromGroup,
                Choice::Skip { .. } => return Err(unfit("roll")),
            };
            let [job] = &roll_jobs(context, archives).await?[..] else {
                return Err(Error::usage(format!("{choice} is for one topic: name it with --topic")));
            };
            Ok(told(&[roll::repair(context, job, remedy).await?]))
        }
        Subject::Bundle(source) => {
            let remedy = match choice {
                Choice::Redo => bundle::Remedy::Redo,
                Choice::Accept => bundle::Remedy::Accept,
                _ => return Err(unfit("bundle")),
            };
            Ok(told(&bundle::repair(context, source, remedy).await?))
        }
    }
}

async fn roll_jobs(context: &Context, Archives { topics, name, state }: &Archives) -> Result<Vec<roll::Job>> {
    let job = |topic: &String| roll::Job::new(state.clone(), topic, name.as_deref());
    Ok(topics.names(context).await?.iter().map(job).collect())
}

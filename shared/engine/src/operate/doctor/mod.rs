//! `millrace doctor`: tries what the jobs need, beside any that are running.

mod kafka;
mod store;

use serde::{Deserialize, Serialize};

use crate::{Context, Error, Location, Result, bundle, fan, roll, split};

/// The jobs to examine, each with its options or with what is wrong with its settings.
#[derive(Default)]
pub struct Doctor {
    pub fan: Option<Result<fan::Options>>,
    pub split: Option<Result<split::Options>>,
    pub roll: Option<Result<roll::Options>>,
    pub bundle: Option<Result<bundle::Options>>,
    /// Tried by itself where there is no job.
    pub state: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    /// The job runs, but this may cost it later, or could not be tried.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub job: String,
    pub check: String,
    pub outcome: Outcome,
    /// What went wrong, and how to mend it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

/// A check that fails is a finding, not an error, so that a function still returns them all.
pub async fn doctor(context: &Context, jobs: &Doctor) -> Result<()> {
    let mut exam = Exam { context, job: "", checks: Vec::new(), reached_kafka: None };
    if let Some(options) = exam.begin("split", &jobs.split) {
        exam.split(options).await;
    }
    if let Some(options) = exam.begin("fan", &jobs.fan) {
        exam.fan(options).await;
    }
    if let Some(options) = exam.begin("roll", &jobs.roll) {
        exam.roll(options).await;
    }
    if let Some(options) = exam.begin("bundle", &jobs.bundle) {
        exam.bundle(options).await;
    }
    if exam.checks.is_empty() {
        exam.surroundings(jobs.state.as_ref()).await;
    }
    super::report(context, "healthy", &exam.checks.iter().all(|check| check.outcome != Outcome::Failed));
    super::report(context, "checks", &exam.checks);
    Ok(())
}

struct Exam<'a> {
    context: &'a Context,
    job: &'static str,
    checks: Vec<Check>,
    /// Brokers that do not answer take long to say so, and are asked once.
    reached_kafka: Option<Result<()>>,
}

impl Exam<'_> {
    fn begin<'o, T>(&mut self, job: &'static str, options: &'o Option<Result<T>>) -> Option<&'o T> {
        self.job = job;
        self.check("the settings", options.as_ref()?.as_ref().map_err(Clone::clone))
    }

    fn note(&mut self, check: impl Into<String>, outcome: Outcome, advice: Option<String>) {
        self.checks.push(Check { job: self.job.into(), check: check.into(), outcome, advice });
    }

    fn check<T>(&mut self, check: impl Into<String>, outcome: Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => self.note(check, Outcome::Ok, None),
            Err(error) => self.note(check, Outcome::Failed, Some(error.message.clone())),
        }
        outcome.ok()
    }

    fn warn(&mut self, check: impl Into<String>, advice: impl Into<String>) {
        self.note(check, Outcome::Warning, Some(advice.into()));
    }

    fn check_not_stopped(&mut self, check: &str, stops: Result<Vec<String>>) {
        let none =
            |stops: Vec<String>| if stops.is_empty() { Ok(()) } else { Err(Error::failed(stops.join("\n"))) };
        self.check(check, stops.and_then(none));
    }

    async fn surroundings(&mut self, state: Option<&Location>) {
        self.job = "no job";
        self.warn(
            "a job is configured",
            "give --config, the job's variables, or its name and flags: see --help",
        );
        if state.is_none() || self.context.log().is_ok() {
            self.brokers().await;
        }
        if let Some(state) = state {
            self.state_folder(state, "fan", true).await;
        }
    }

    async fn fan(&mut self, options: &fan::Options) {
        let bucket = options.source.as_ref().map(|source| source.bucket.as_str());
        match &options.source {
            Some(source) => self.source(source).await,
            None => self
                .warn("read the objects", "not tried, as only pointers name them: give a source to try one"),
        }
        if self.brokers().await {
            self.fan_topics(&options.target, true).await;
            self.transactions(&options.target).await;
        }
        self.claims(options, bucket, true).await;
    }

    /// Tries the folder that a topic's claims are in, or would be in, and looks for stops.
    async fn claims(
        &mut self,
        options: &fan::Options,
        bucket: Option<&str>,
        delivers: bool,
    ) -> Option<Location> {
        let given = options.target.state.as_ref().map(Location::folder);
        let mut recorded = None;
        if matches!(self.reached_kafka, Some(Ok(()))) {
            let target = fan::Target { state: None, ..options.target.clone() };
            let status = fan::status(self.context, &fan::Options::new(target)).await;
            recorded = status.as_ref().ok().and_then(|status| status.as_ref()?.state.clone());
            // Announcing takes no permission to see all of it.
            if delivers || status.is_ok() {
                let stops = status.map(|status| status.map(|status| status.stopped).unwrap_or_default());
                self.check_not_stopped(&format!("nothing stops the fan to {}", options.target.topic), stops);
            }
        }
        if let Some((recorded, given)) =
            recorded.as_ref().zip(given.as_ref()).filter(|(one, other)| one != other)
        {
            let advice = format!(
                "the claims are in {recorded}, not in {given}: leave --state out, or name that folder"
            );
            self.note("--state is where the claims are", Outcome::Failed, Some(advice));
        }
        let state = recorded.or(given).or(bucket.map(Location::default_state));
        match &state {
            Some(state) => self.state_folder(state, "fan", false).await,
            None => self.warn("keep claims", "not tried, as the first pointer decides where: give --state"),
        }
        state
    }

    async fn announcing(&mut self, target: &fan::Target, bucket: Option<&str>) -> Option<Location> {
        if self.brokers().await {
            self.fan_topics(target, false).await;
        }
        self.claims(&fan::Options::new(target.clone()), bucket, false).await
    }

    async fn split(&mut self, options: &split::Options) {
        let mut bucket = options.cut.as_ref().map(|cut| cut.to.bucket.as_str());
        match &options.source {
            Some(split::Source::S3(source)) => {
                self.source(source).await;
                bucket = Some(&source.bucket);
            }
            Some(split::Source::Local(path)) => {
                let opened = std::fs::File::open(path).map_err(|error| Error::failed(error.to_string()));
                self.check(format!("read {}", path.display()), opened);
            }
            None => self.warn(
                "read the objects",
                "not tried, as only notifications name them: give a source to try one",
            ),
        }
        let mut state = options.state.clone().or(bucket.map(Location::default_state));
        if let Some(target) = &options.target {
            state = self.announcing(target, bucket).await;
        }
        if let Some((cut, state)) = options.cut.as_ref().zip(state) {
            self.state_folder(&state, "split", true).await;
            self.destination(&cut.to).await;
        }
    }

    async fn roll(&mut self, options: &roll::Options) {
        let context = self.context;
        let Ok(roll::Recipe { template, layout, .. }) = options.check() else { return };
        let state = options.state.clone().unwrap_or_else(|| Location::default_state(template.bucket()));
        self.state_folder(&state, "roll", true).await;
        self.destination(&Location::new(template.bucket(), template.prefix())).await;
        if let Some(table) = &layout.table {
            self.check(
                format!("the table {table} fits --to"),
                roll::Table::open(context, table, &template).await,
            );
        }
        let room = options
            .buffer_dir
            .ancestors()
            .map(|folder| context.host.free_disk(folder))
            .find(|&free| free > 0);
        if room.is_some_and(|room| room < options.max_size) {
            let advice = "less is free than --max-size, so objects will be smaller: give it more, or another --buffer-dir";
            self.warn(format!("room in {}", options.buffer_dir.display()), advice);
        }
        if !self.brokers().await {
            return;
        }
        let names = options.topics.names(context).await.and_then(|names| match names.is_empty() {
            true => Err(Error::failed("no topic matches the pattern, or none may be described")),
            false => Ok(names),
        });
        for name in self.check("find the topics", names).unwrap_or_default() {
            let job = roll::Job::new(state.clone(), &name, options.name.as_deref());
            if self.rolled_topic(&job).await {
                let stop = roll::obstacle(context, &job, options).await;
                self.check_not_stopped(&format!("nothing stops it on {name}"), stop.map(Vec::from_iter));
            }
        }
    }

    async fn bundle(&mut self, options: &bundle::Options) {
        let folder = options.source.folder();
        self.source(folder).await;
        self.deleting(folder).await;
        self.state_folder(&options.source.state_folder(), "bundle", true).await;
        self.destination(&Location::new(options.to.bucket(), options.to.prefix())).await;
        if options.moves.is_some() {
            self.warn(
                "move files",
                "not tried, as only manifests name them: allow get, put and delete in both places",
            );
        }
        if let Some(topic) = &options.topic {
            self.announcing(&options.source.target(topic), Some(&folder.bucket)).await;
        }
    }
}

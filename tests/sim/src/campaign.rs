//! Playing a scenario many times, and saying how to replay the time that it failed.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use crate::{Fault, World, world::Plan};

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

fn test_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

fn history(seed: u64, plan: Plan, scenario: impl AsyncFnOnce(World) + 'static) -> World {
    let world = World::new(seed, plan, env::var_os("SIM_TRACE").is_some());
    if catch_unwind(AssertUnwindSafe(|| world.run(play_in(world.clone(), scenario)))).is_err() {
        let strike = match plan {
            Plan::Strike(step, fault) if step < u64::MAX => format!(" SIM_STRIKE={step}:{fault:?}"),
            _ => String::new(),
        };
        panic!(
            "seed {seed} failed. To replay it:\n  SIM_SEED={seed} SIM_HISTORIES=1{strike} SIM_TRACE=1 \
             cargo test --workspace --test simulation -- --exact {}",
            test_name()
        );
    }
    world
}

async fn play_in(world: World, scenario: impl AsyncFnOnce(World)) {
    scenario(world).await;
}

/// Plays one history, with no faults but those that it injects.
pub fn play(scenario: impl AsyncFnOnce(World) + 'static) {
    history(setting("SIM_SEED").unwrap_or(0), Plan::Calm, scenario);
}

/// Plays `histories` seeds (or `SIM_HISTORIES`) from 0 (or `SIM_SEED`) under random faults.
pub fn campaign(histories: u64, scenario: impl AsyncFnOnce(World) + Copy + 'static) {
    let first = setting("SIM_SEED").unwrap_or(0);
    let histories = setting("SIM_HISTORIES").unwrap_or(histories);
    let (mut runs, mut faults) = (0, 0);
    for seed in first..first + histories {
        let world = history(seed, Plan::Random, scenario);
        runs += world.runs.get();
        faults += world.faults.get();
    }
    println!("{}: {histories} histories from seed {first}, {runs} runs, {faults} faults", test_name());
}

/// For each of `seeds` histories, strikes each request before [`World::calm`] with each fault in turn.
pub fn sweep(seeds: u64, scenario: impl AsyncFnOnce(World) + Copy + 'static) {
    let first = setting("SIM_SEED").unwrap_or(0);
    if let Ok(strike) = env::var("SIM_STRIKE") {
        let plan = strike.split_once(':').and_then(|(step, name)| {
            let fault = Fault::ALL.into_iter().find(|fault| format!("{fault:?}") == name)?;
            Some(Plan::Strike(step.parse().ok()?, fault))
        });
        history(first, plan.expect("SIM_STRIKE has the form 12:Killed"), scenario);
        return;
    }
    let mut histories = 0;
    for seed in first..first + seeds {
        let steps = history(seed, Plan::Strike(u64::MAX, Fault::Killed), scenario).requests.get();
        assert!(steps > 0, "the scenario sends no request before the faults end");
        for (step, fault) in (0..steps).flat_map(|step| Fault::ALL.map(|fault| (step, fault))) {
            history(seed, Plan::Strike(step, fault), scenario);
            histories += 1;
        }
    }
    println!("{}: {histories} histories, one for each fault at each step", test_name());
}

/// Checks that a seed fixes the whole history, and that seeds differ.
pub fn assert_repeatable(scenario: impl AsyncFnOnce(World) + Copy + 'static) {
    let fingerprint = |seed| history(seed, Plan::Random, scenario).fingerprint();
    let mut previous = None;
    for seed in 0..20 {
        let first = fingerprint(seed);
        assert_eq!(first, fingerprint(seed), "seed {seed} went two ways");
        assert_ne!(previous.replace(first), Some(first));
    }
}

//! One binary for all targets, chosen by `FUZZ_TARGET`. See `run.sh`.
#![no_main]

mod jobs;
mod merging;
mod reading;
mod templates;

use std::{env, fs, path::Path, sync::LazyLock};

struct Target {
    check: fn(&[u8]),
    /// Sound inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

static TARGET: LazyLock<Target> = LazyLock::new(|| match env::var("FUZZ_TARGET").as_deref() {
    Ok("records") => Target { check: reading::check, seeds: reading::seeds },
    Ok("join") => Target { check: merging::check_join, seeds: merging::join_seeds },
    Ok("sequencefile") => Target { check: merging::check_sequence, seeds: merging::sequence_seeds },
    Ok("templates") => Target { check: templates::check, seeds: templates::seeds },
    Ok("manifests") => Target { check: jobs::check_manifest, seeds: jobs::manifest_seeds },
    Ok("pointers") => Target { check: jobs::check_pointer, seeds: jobs::pointer_seeds },
    Ok("state") => Target { check: jobs::check_state, seeds: jobs::state_seeds },
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.check)(input));

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
}

fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[byte as usize % choices.len()]
}

//! One program for all the targets, since each would link all of DataFusion. `$PARSER` chooses.

#![no_main]

#[path = "../it/fuzzed/targets.rs"]
mod targets;

use targets::{Bench, TARGETS, Target};

fn chosen() -> Target {
    let name = std::env::var("PARSER").unwrap_or_default();
    let found = TARGETS.iter().find(|(known, _)| *known == name);
    found.unwrap_or_else(|| panic!("set PARSER to one of {:?}", TARGETS.map(|(name, _)| name))).1
}

thread_local! {
    static SETUP: (Target, Bench) = (chosen(), Bench::new());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    SETUP.with(|(target, bench)| target(bench, bytes));
});

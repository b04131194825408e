//! The launcher by itself, so that the one process that keeps root is small, and quick to fork for each job.
//! `coreyear serve` starts it where it is installed, and otherwise starts itself as the launcher.

fn main() -> std::process::ExitCode {
    coreyear::runner::launcher::run()
        .inspect_err(|error| eprintln!("coreyear-launcher: {error}"))
        .map_or(1, |()| 0)
        .into()
}

//! The queue's commands by themselves. Without the query engine it starts several times as fast as `coreyear`, and
//! starting is most of what `sbatch` does. `coreyear links` uses it where it is installed.

use coreyear::compat::{entry, queue};
use coreyear::model::Error;

fn main() -> std::process::ExitCode {
    let usage = |_| Err(Error::Usage("run this through the links that `coreyear links DIR` makes".to_owned()));
    entry::main(|name| queue::COMMANDS.iter().find(|command| command.name == name), usage).into()
}

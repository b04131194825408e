//! How much is worked on at once, which bounds the service's memory. The rest waits its turn.

use std::sync::LazyLock;

use tokio::sync::Semaphore;

use crate::app::Request;

fn one_more_than_the_cores() -> Semaphore {
    Semaphore::new(1 + rayon::current_num_threads().clamp(2, 8))
}

/// Each request of our own commands has a thread.
pub static COMMANDS: Semaphore = Semaphore::const_new(1_024);
/// Pages and API calls.
pub static PAGES: LazyLock<Semaphore> = LazyLock::new(one_more_than_the_cores);
/// Commands that read many jobs.
static SCANS: LazyLock<Semaphore> = LazyLock::new(one_more_than_the_cores);
/// SQL waits apart, so that it holds up no page.
pub static QUERIES: Semaphore = Semaphore::const_new(2);
/// These may take minutes.
static REPLAYS: Semaphore = Semaphore::const_new(2);

/// Look-ups, changes and the queue's commands wait for nothing.
pub fn of_command(request: &Request) -> Option<&'static Semaphore> {
    use Request::*;
    match request {
        Jobs(selection) => selection.jobs.is_empty().then_some(&SCANS),
        Efficiency { .. }
        | Usage(_)
        | Report { .. }
        | Shares { .. }
        | ExplainShare { .. }
        | Awards { .. }
        | View(_)
        | Outreach(_)
        | Monthly(_) => Some(&SCANS),
        Sql { .. } => Some(&QUERIES),
        Replay(_) | Backtest { .. } => Some(&REPLAYS),
        _ => None,
    }
}

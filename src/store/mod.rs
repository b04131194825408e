//! Job records in Parquet, with a catalogue in SQLite: the one commit path, snapshots, and SQL over them.

mod aliases;
mod cache;
pub mod care;
mod catalogue;
mod columns;
mod commit;
mod derive;
pub mod events;
pub mod filter;
mod identity;
pub mod imports;
mod lease;
mod merge;
mod part;
pub mod recent;
mod reconcile;
mod rewrite;
pub mod samples;
pub mod select;
mod snapshot;
mod spool;
pub mod sql;
mod step_totals;
pub mod storage;
mod table;

pub use cache::Fold;
pub use catalogue::{Part, clusters, last_job_number, paused};
pub use commit::upgrade;
pub use part::Rows;
pub use recent::flush;
pub use snapshot::{Slice, Snapshot};
pub use spool::{Spool, SpoolWriter};

//! Decayed usage and the share tree. Queries, the live queue and replay all use these.

mod decay;
pub mod explain;
mod history;
mod rates;
mod tree;
mod trend;

pub use decay::{Decay, Usage};
pub use history::{Detail, ShareRow, Shares, shares_at, tracked_tres, usage_at};
pub use rates::Rates;
pub use tree::{ShareTree, Standing};

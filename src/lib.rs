//! Accounting, fair-share, billing and scheduling for research clusters.
//!
//! Each module imports only those listed before it; `docs/architecture.md` gives the order and the reasons.

pub mod compat;
pub mod db;
pub mod model;
pub mod site;

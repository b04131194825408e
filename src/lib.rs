//! Accounting, fair-share, billing and scheduling for research clusters.
//!
//! Each module imports only those listed before it; `docs/architecture.md` gives the order and the reasons.

pub mod app;
pub mod billing;
pub mod cli;
pub mod compat;
pub mod db;
pub mod demo;
pub mod efficiency;
pub mod fairshare;
pub mod ingest;
pub mod mail;
pub mod model;
pub mod outreach;
pub mod replay;
pub mod reports;
pub mod runner;
pub mod scheduler;
pub mod server;
pub mod site;
pub mod slurm;
pub mod store;
pub mod telemetry;
pub mod usage;

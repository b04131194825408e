//! Every integration test, in one binary because each one links all of DataFusion.

mod awards;
mod crashes;
mod demo;
mod fees;
mod formats;
mod fuzzed;
mod invoices;
mod layers;
mod merging;
mod outreach;
mod queue;
mod samples;
mod scopes;
mod settings_reference;
mod shares;
mod slurm_commands;
mod storage;
mod store;
mod support;
mod upgrade;
mod usage;
mod waste;

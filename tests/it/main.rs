//! Every integration test, in one binary because each one links all of DataFusion.

mod awards;
mod crashes;
mod demo;
mod fees;
mod formats;
mod invoices;
mod layers;
mod merging;
mod queue;
mod samples;
mod shares;
mod slurm_commands;
mod storage;
mod store;
mod support;
mod upgrade;
mod usage;
mod waste;

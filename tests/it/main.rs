//! Every integration test, in one binary because each one links all of DataFusion.

mod demo;
mod fees;
mod formats;
mod layers;
mod merging;
mod queue;
mod samples;
mod shares;
mod slurm_commands;
mod store;
mod support;
mod usage;

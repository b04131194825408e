//! Every integration test, in one binary because each one links all of DataFusion.

mod layers;
mod support;

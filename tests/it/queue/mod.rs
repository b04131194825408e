//! The queue: the core by itself, and the service with real processes.

mod clock;
mod faults;
mod interactive;
mod jobs;
mod lanes;
mod policies;
mod presets;
mod privileges;
mod recorded;
mod replay;
mod service;
mod simulation;
mod standing;
mod world;

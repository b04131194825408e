//! What people owe.

pub mod fees;

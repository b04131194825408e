//! Composing what people read: invoices, monthly reports, notices and tables. A site may override any template.

pub mod chart;
pub mod invoice;
pub mod monthly;
pub mod notices;
mod pdf;
pub mod replay;
pub mod table;
mod templates;

pub use templates::{Templates, pages};

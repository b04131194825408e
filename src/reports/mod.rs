//! Composing what people read: invoices and notices. A site may override any template.

pub mod invoice;
pub mod notices;
mod pdf;
mod templates;

pub use templates::Templates;

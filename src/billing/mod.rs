//! What people owe: charges worked out afresh, the invoices that carry them, and the ledger.

pub mod charges;
pub mod drafts;
pub mod fees;
pub mod invoices;
pub mod job_use;
pub mod ledger;
mod month;
pub mod rates;
mod storage_use;
mod trace;

pub use month::Month;

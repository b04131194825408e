//! `--from` and `--to`.

use crate::app::Client;
use crate::model::{Result, Timestamp, time_spec};

#[derive(clap::Args)]
pub struct Dates {
    /// The start of the period, such as 2026-04-01, 2026-04 or now-7days
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The end of the period, which is not part of it
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
}

impl Dates {
    pub fn read(&self, client: &Client) -> Result<[Option<Timestamp>; 2]> {
        let about = client.about()?;
        time_spec::bounds([("--from", self.from.as_deref()), ("--to", self.to.as_deref())], about.zone, about.now)
    }
}

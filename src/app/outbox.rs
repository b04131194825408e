//! Requests about the outbox. The comments are the command line's help.

use serde::{Deserialize, Serialize};

use super::{App, Reply};
use crate::db::Connection;
use crate::mail;
use crate::model::{Error, Result};
use crate::site::Caller;

#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum OutboxRequest {
    /// List messages and what became of them: yours, or for staff everyone's
    List,
    /// Send what is due. The service does this by itself
    Deliver,
    /// Put parked messages back in line
    Retry {
        #[arg(required = true)]
        ids: Vec<i64>,
    },
}

impl App {
    pub(super) fn deliver(&self, db: &Connection) -> Result<Reply> {
        let mail::Delivered { sent, parked, waiting, trouble } = mail::deliver(&self.site, db, self.clock)?;
        let settings = &self.site.settings.mail;
        let done = match settings.is_on() {
            true => format!("Messages sent: {sent}."),
            false => format!(
                "Mail is off, so messages go to {}. Written: {sent}.",
                self.site.directory.join(&settings.folder).display()
            ),
        };
        let left = (parked > 0 || waiting > 0)
            .then(|| format!(" Parked: {parked}. Waiting: {waiting}. `coreyear outbox` lists them."));
        Ok(Reply::Note(
            done + &left.unwrap_or_default()
                + &trouble.map(|why| format!(" The last trouble: {why}")).unwrap_or_default(),
        ))
    }

    pub(super) fn outbox_request(&self, db: &Connection, caller: &Caller, request: OutboxRequest) -> Result<Reply> {
        match request {
            OutboxRequest::List => {
                mail::list(db, (!caller.reads_all()).then_some(&caller.user), self.site.settings.timezone)
                    .map(Reply::Table)
            }
            OutboxRequest::Retry { ids } if mail::retry(db, &ids, self.clock.now())? == 0 => {
                Err(Error::missing("no such message is parked", "`coreyear outbox` shows each message's id and status"))
            }
            OutboxRequest::Retry { .. } | OutboxRequest::Deliver => self.deliver(db),
        }
    }
}

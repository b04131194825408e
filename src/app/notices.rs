//! Posting the reminders and warnings that fall due with time.

use std::collections::BTreeMap;

use super::App;
use crate::db::{self, Connection};
use crate::ingest::file_ages::IdleFiles;
use crate::model::{Result, Table, Timestamp};
use crate::reports::Templates;
use crate::reports::notices::Notices;
use crate::site::awards;
use crate::site::people::People;
use crate::{mail, row, store};

impl App {
    /// Puts into the outbox what has fallen due and is not there yet, or with `idle`, purge notices; and lists it.
    pub(super) fn notices(
        &self,
        db: &mut Connection,
        now: Timestamp,
        idle: Option<&BTreeMap<String, IdleFiles>>,
        dry_run: bool,
    ) -> Result<Table> {
        let (settings, mut table) = (&self.site.settings, Table::new(["user", "subject"]));
        let notices = Notices {
            db,
            settings,
            people: &People::load(db, &settings.people)?,
            templates: &Templates::load(&self.site)?,
            now,
        };
        let messages = match idle {
            _ if store::paused(db)? => Vec::new(),
            Some(owners) => notices.purges(owners)?,
            None => {
                let current = awards::all(db)?
                    .into_iter()
                    .filter(|award| award.period(settings.timezone).contains(now))
                    .collect();
                [notices.approvals()?, notices.awards(&self.standings(db, current, now)?)?, notices.quotas()?].concat()
            }
        };
        let mut new = Vec::new();
        for message in messages {
            new.extend((!mail::has(db, &message.key)?).then_some(message));
        }
        table.rows.extend(new.iter().map(|message| row![message.user.as_str(), message.subject.as_str()]));
        if !dry_run && !new.is_empty() {
            db::write(db, |db| new.iter().try_for_each(|message| mail::post(db, now, message).map(drop)))?;
        }
        Ok(table)
    }
}

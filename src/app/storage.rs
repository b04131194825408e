//! Who sees which storage readings.

use super::App;
use crate::db::Connection;
use crate::model::{Result, Timestamp};
use crate::site::Caller;
use crate::site::caller::groups_of;
use crate::site::people::People;
use crate::store::storage::{self, Reading, USER};

impl App {
    /// The latest readings of a user and their groups; for staff who name nobody, of everyone.
    pub(super) fn storage(
        &self,
        db: &Connection,
        caller: &Caller,
        user: Option<&str>,
        now: Timestamp,
    ) -> Result<Vec<Reading>> {
        let mut readings = storage::latest(db)?;
        if let Some(user) = user.filter(|_| caller.reads_all()).or((!caller.reads_all()).then_some(&caller.user)) {
            let is_own = self.is_in(db, &People::load(db, &self.site.settings.people)?, user, now)?;
            let parts: Vec<String> = readings
                .iter()
                .filter(|reading| reading.kind == USER && reading.owner == user)
                .map(|reading| reading.within.clone())
                .collect();
            let groups = groups_of(user);
            readings.retain(|reading| {
                if reading.kind == USER {
                    reading.owner == user
                } else {
                    is_own(&reading.owner) || parts.contains(&reading.owner) || groups.contains(&reading.owner)
                }
            });
        }
        Ok(readings)
    }
}

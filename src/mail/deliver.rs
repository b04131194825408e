//! Emptying the outbox. A message is marked before it is handed over, so none goes twice, whenever we are killed.

use rusqlite::{OptionalExtension, params};

use super::compose::compose;
use super::transport::{Carrier, Failure};
use super::{Message, SECRET_TO_COME, SIGN_IN};
use crate::db::{self, Connection};
use crate::model::clock::Clock;
use crate::model::error::AtPath;
use crate::model::{Result, Seconds, Timestamp};
use crate::site::Site;
use crate::site::credentials::{self, LINK_MINUTES};
use crate::site::directory::private_file;
use crate::site::people::People;
use crate::store;

const LONGEST_PAUSE: Seconds = Seconds::HOUR;

#[derive(Debug, Default)]
pub struct Delivered {
    pub sent: usize,
    pub parked: usize,
    pub waiting: i64,
    /// The last thing that went wrong.
    pub trouble: Option<String>,
}

struct Next {
    id: i64,
    due: Timestamp,
    tries: u32,
    message: Message,
}

fn next(db: &Connection, now: Timestamp) -> Result<Option<Next>> {
    let sql = "SELECT id, due, tries, key, user, address, copy_to, subject, body, html FROM outbox
               WHERE status = 'waiting' AND next_try <= ? ORDER BY next_try, id LIMIT 1";
    let found = db.query_row(sql, [now], |row| {
        let (key, user, address, copy_to) = (row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?);
        let message = Message {
            key,
            user,
            address,
            copy_to,
            subject: row.get(7)?,
            body: row.get(8)?,
            html: row.get(9)?,
            ..Message::default()
        };
        Ok(Next { id: row.get(0)?, due: row.get(1)?, tries: row.get(2)?, message })
    });
    let Some(mut next) = found.optional()? else { return Ok(None) };
    let sql = "SELECT name, bytes FROM attachments WHERE message = ?";
    next.message.attachments = db::rows(db, sql, [next.id], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Some(next))
}

/// Sends what is due, as far as the site's rate allows.
pub fn deliver(site: &Site, db: &Connection, clock: Clock) -> Result<Delivered> {
    let (settings, mut done) = (&site.settings.mail, Delivered::default());
    let is_due = "SELECT 1 FROM outbox WHERE status = 'sending' OR status = 'waiting' AND next_try <= ?";
    if db.prepare(is_due)?.exists([clock.now()])? && !store::paused(db)? {
        let path = site.directory.join("mail.lock");
        let turn = private_file(&path)?;
        turn.lock().at_path(&path)?;
        let unsure = "Coreyear stopped while sending it, so it may have arrived";
        done.parked =
            db.execute("UPDATE outbox SET status = 'parked', detail = ? WHERE status = 'sending'", [unsure])?;
        let (carrier, people) = (Carrier::of(site)?, People::load(db, &site.settings.people)?);
        let has_room = |now: Timestamp| -> Result<bool> {
            let sent: u32 =
                db.query_row("SELECT count(*) FROM outbox WHERE sent > ?1 - 60 AND sent <= ?1", [now], |row| {
                    row.get(0)
                })?;
            Ok(matches!(carrier, Carrier::Folder(_)) || sent < settings.per_minute)
        };
        while has_room(clock.now())?
            && let Some(Next { id, due, tries, mut message }) = next(db, clock.now())?
        {
            let now = clock.now();
            let mark = |status: &str, detail: &str, next_try: Timestamp| {
                let sql = "UPDATE outbox SET status = ?1, detail = ?2, next_try = ?3, sent = iif(?1 = 'sent', ?3, NULL), tries = ?4
                           WHERE id = ?5";
                db.execute(sql, params![status, detail, next_try, tries + 1, id])
            };
            let link = message
                .key
                .starts_with(SIGN_IN)
                .then(|| credentials::issue_link(db, &message.user, now))
                .transpose()?;
            if let Some((_, secret)) = &link {
                message.body = message.body.replace(SECRET_TO_COME, secret);
            }
            let patience = if link.is_some() { Seconds::MINUTE * LINK_MINUTES } else { settings.give_up_after };
            let outcome = match compose(settings, &people, message, now) {
                Ok(_) if now - due > patience => Err(Failure::Permanent("it waited too long to be of use".to_owned())),
                Ok(composed) => mark("sending", "", now).map(|_| carrier.send(id, &composed))?,
                Err(why) => Err(Failure::Permanent(why)),
            };
            if let Some((link, _)) = link.filter(|_| outcome.is_err()) {
                credentials::revoke(db, link, now)?;
            }
            let pause = (Seconds::MINUTE * (1 << tries.min(10))).min(LONGEST_PAUSE);
            match &outcome {
                Ok(whither) => done.sent += mark("sent", whither, clock.now())?,
                Err(Failure::Permanent(why)) => done.parked += mark("parked", why, now)?,
                Err(Failure::Passing(why) | Failure::Unreachable(why)) => drop(mark("waiting", why, now + pause)?),
            }
            if let Err(failure) = outcome {
                done.trouble = Some(failure.why().to_owned());
                if matches!(failure, Failure::Unreachable(_)) {
                    break;
                }
            }
        }
    }
    done.waiting = db.query_row("SELECT count(*) FROM outbox WHERE status = 'waiting'", [], |row| row.get(0))?;
    Ok(done)
}

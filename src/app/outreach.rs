//! Requests about mail to people who waste. The comments are the command line's help.

use serde::{Deserialize, Serialize};

use super::queue::{Action, Filter, QueueRequest};
use super::{App, Reply, Sink};
use crate::db::audit::{self, Actor};
use crate::db::{self, Connection};
use crate::efficiency::cost::Cost;
use crate::fairshare::explain::Explanation;
use crate::model::{Error, Field, JobNumber, Period, Result, Seconds, Table};
use crate::outreach::digests::{self, DISMISSED, DRAFT, Digest, SENT, SNOOZED};
use crate::outreach::{Desk, idle, is_left_alone};
use crate::reports::Templates;
use crate::row;
use crate::scheduler::Control;
use crate::site::people::People;
use crate::site::{Caller, Power, Role, Scope};
use crate::store::{self, Snapshot};

const MAX_TEXT_BYTES: usize = 64 << 10;

/// A draft is named by its user, or by its id.
#[derive(Debug, Serialize, Deserialize, clap::Subcommand)]
pub enum OutreachRequest {
    /// List the drafts, the dearest waste first
    List {
        /// Also what was sent, dismissed or snoozed
        #[arg(long)]
        all: bool,
    },
    /// Print a draft as its reader would get it
    Show { draft: String },
    /// Send drafts
    Send {
        #[arg(required_unless_present = "all")]
        drafts: Vec<String>,
        /// Every draft that has an address
        #[arg(long, conflicts_with = "drafts")]
        all: bool,
    },
    /// Drop drafts. The jobs in them are not brought up again
    Dismiss {
        #[arg(required = true)]
        drafts: Vec<String>,
    },
    /// Put drafts off. Their people get no new one meanwhile
    Snooze {
        #[arg(required = true)]
        drafts: Vec<String>,
        #[arg(long, default_value = "14")]
        days: u16,
    },
    /// Compare each person's waste before and after their latest mail
    Effect,
    #[command(skip)]
    Scan(Option<Period>),
    /// Only the warnings about cards that are idle now.
    #[command(skip)]
    Watch,
    #[command(skip)]
    Edit { draft: String, subject: Option<String>, body: Option<String> },
}

impl OutreachRequest {
    pub fn needs(&self) -> (Role, Power) {
        if matches!(self, Self::List { .. } | Self::Show { .. } | Self::Effect) {
            (Role::Analyst, Power::Read)
        } else {
            (Role::Staff, Power::Change)
        }
    }
}

/// The person's draft, or else their latest digest.
fn find(db: &Connection, name: &str) -> Result<Digest> {
    let mut found = digests::select(db, "user = ?", [name])?;
    if found.is_empty() {
        found = digests::select(db, "id = ?", [name.parse::<i64>().ok()])?;
    }
    let found = found.into_iter().max_by_key(|digest| (digest.status == DRAFT, digest.id));
    found.ok_or_else(|| {
        Error::missing(format!("there is no draft {name:?}"), "give a user or an id from `coreyear outreach list`")
    })
}

fn open_draft(db: &Connection, name: &str) -> Result<Digest> {
    let digest = find(db, name)?;
    match digest.status.as_str() {
        DRAFT | SNOOZED => Ok(digest),
        status => Err(Error::input(
            format!("the digest for {} was already {status}", digest.user),
            "`coreyear outreach list` shows the open drafts",
        )),
    }
}

impl Desk<'_> {
    fn shown(&self, Digest { id, user, status, copy_to, subject, body, .. }: Digest) -> Explanation {
        let (to, copy) = (self.address_of(&user), copy_to.and_then(|pi| self.address_of(&pi)));
        let text = format!(
            "To: {}\n{}Subject: {subject}\n\n{body}",
            to.as_deref().unwrap_or("(no address)"),
            copy.as_ref().map(|copy| format!("Cc: {copy}\n")).unwrap_or_default()
        );
        let table = Table {
            rows: vec![row![id, user, status, to, copy, subject, body]],
            ..Table::new(["id", "user", "status", "to", "cc", "subject", "body"])
        };
        Explanation { text, table, histories: Vec::new() }
    }

    fn listing(&self, mut digests: Vec<Digest>) -> Table {
        digests.sort_by(|a, b| {
            b.decided.is_none().cmp(&a.decided.is_none()).then(b.decided.cmp(&a.decided)).then(a.cost.rank(&b.cost))
        });
        let row = |digest: Digest| {
            let address = self.address_of(&digest.user);
            let status = if digest.status == DRAFT && address.is_none() { "unreachable" } else { &digest.status };
            let time = self.settings.timezone.format(digest.decided.unwrap_or(digest.drafted));
            [
                row![digest.id, digest.user.as_str(), digest.rules.as_str(), status],
                digest.cost.cells(),
                row![address, digest.copy_to, time],
            ]
            .concat()
        };
        let columns =
            [&["id", "user", "rules", "status"][..], &Cost::COLUMNS, &["address", "copy_to", "time"]].concat();
        Table { rows: digests.into_iter().map(row).collect(), ..Table::new(columns) }
    }
}

impl App {
    /// Only the live queue can end a job, and the mail that says so waits until it has.
    fn watch_cards(&self, desk: &Desk<'_>, caller: &Caller) -> Result<()> {
        let jobs = desk.idle_jobs()?;
        let mut steps = desk.steps(desk.db, &jobs)?;
        steps.retain(|(idle, stage)| {
            let (number, id) = (JobNumber(idle.job.number(Field::RawId).unwrap_or(0)), idle.job.job_id());
            let filter =
                Filter { users: Vec::from_iter(idle.job.text(Field::User).map(str::to_owned)), ..Filter::id(id) };
            let denied = &mut |_| Err(Error::Worded(String::new()));
            let cancel = QueueRequest::Act { filter, action: Action::Control(Control::Cancel) };
            *stage != idle::CANCELLED
                || idle.cluster == desk.clusters[0].name
                    && match &self.link {
                        Some(link) => link.cancel_idle(self, number),
                        None => self.handle_queue(caller, cancel, denied),
                    }
                    .is_ok()
        });
        if steps.is_empty() {
            return Ok(());
        }
        db::write(&mut self.site.db()?, |db| {
            // Another process may have warned meanwhile.
            let still_due = desk.steps(db, &jobs)?;
            steps.retain(|(idle, stage)| {
                still_due.iter().any(|(other, due)| std::ptr::eq(*idle, *other) && due == stage)
            });
            desk.warn(db, steps)
        })
    }

    fn scan(&self, desk: &Desk<'_>, period: Option<Period>, may_send: bool, reply: Sink<'_>) -> Result<()> {
        let found = desk.scan(period)?;
        db::write(&mut self.site.db()?, |db| desk.record(db, &found, may_send && period.is_none()))?;
        let is_made = "status = ? OR status = ? AND automatic AND decided >= ?";
        let made = digests::select(desk.db, is_made, rusqlite::params![DRAFT, SENT, desk.now])?;
        let (is_empty, any_sent) = (made.is_empty(), made.iter().any(|digest| digest.automatic));
        reply(Reply::Table(desk.listing(made)))?;
        if is_empty {
            let note = "Nobody needs a mail. Without --from, the scan covers outreach.look_back up to now.";
            return reply(Reply::Note(note.to_owned()));
        }
        if any_sent { reply(self.deliver(desk.db)?) } else { Ok(()) }
    }

    pub(super) fn outreach_request(
        &self,
        db: &Connection,
        caller: &Caller,
        actor: Actor<'_>,
        request: OutreachRequest,
        reply: Sink<'_>,
    ) -> Result<()> {
        let (settings, now, snapshot) =
            (&self.site.settings, actor.now, &Snapshot::open(&self.site, db, Scope::Everything)?);
        let (people, clusters, templates) =
            (&People::load(db, &settings.people)?, &self.clusters(db)?, &Templates::load(&self.site)?);
        let (desk, may_send) = (Desk { snapshot, db, settings, clusters, people, templates, now }, !store::paused(db)?);
        let change = |names: &[String], action: &str, edit: &dyn Fn(&Connection, &mut Digest) -> Result<()>| {
            db::write(&mut self.site.db()?, |db| {
                let change = |name: &String| {
                    let mut digest = open_draft(db, name)?;
                    edit(db, &mut digest)?;
                    audit::record(db, actor, action, &digest.user).map(|()| digest)
                };
                Ok(Reply::Table(desk.listing(names.iter().map(change).collect::<Result<_>>()?)))
            })
        };
        let (cooled, open) = (Some(now + settings.outreach.cool_down), || digests::select(db, "status = ?", [DRAFT]));
        match request {
            OutreachRequest::Watch => may_send.then(|| self.watch_cards(&desk, caller)).transpose().map(drop),
            OutreachRequest::Scan(period) => {
                may_send.then(|| self.watch_cards(&desk, caller)).transpose()?;
                self.scan(&desk, period, may_send, reply)
            }
            OutreachRequest::List { all } => {
                reply(Reply::Table(desk.listing(if all { digests::select(db, "true", [])? } else { open()? })))
            }
            OutreachRequest::Effect => reply(Reply::Table(desk.effect()?)),
            OutreachRequest::Show { draft } => reply(Reply::Explanation(desk.shown(find(db, &draft)?))),
            OutreachRequest::Edit { subject, body, .. }
                if [&subject, &body]
                    .into_iter()
                    .flatten()
                    .any(|text| text.trim().is_empty() || text.len() > MAX_TEXT_BYTES) =>
            {
                Err(Error::input(
                    format!("the text is empty or over {} KiB", MAX_TEXT_BYTES >> 10),
                    "the draft is as it was",
                ))
            }
            OutreachRequest::Edit { draft, subject, body } => reply(change(&[draft], "edit digest", &|db, digest| {
                digest.subject = subject.as_ref().unwrap_or(&digest.subject).replace(char::is_control, " ");
                (digest.body, digest.edited) = (body.as_ref().unwrap_or(&digest.body).replace("\r\n", "\n"), true);
                digest.save(db)
            })?),
            OutreachRequest::Dismiss { drafts } => {
                reply(change(&drafts, "dismiss digest", &|db, digest| digest.decide(db, DISMISSED, now, cooled))?)
            }
            OutreachRequest::Snooze { drafts, days } => reply(change(&drafts, "snooze digest", &|db, digest| {
                digest.decide(db, SNOOZED, now, Some(now + Seconds::DAY * days.into()))
            })?),
            OutreachRequest::Send { drafts, all } => {
                let may_write = |user: &str| desk.is_reachable(user) && !is_left_alone(settings, people, user, "", now);
                let names = if all {
                    open()?.into_iter().map(|digest| digest.user).filter(|user| may_write(user)).collect()
                } else {
                    drafts
                };
                reply(change(&names, "send digest", &|db, digest| match may_write(&digest.user) {
                    true => digest.send(db, now, now, cooled).map(drop),
                    false if desk.is_reachable(&digest.user) => Err(Error::input(
                        format!("{}'s account is closed or exempt; nothing was sent", digest.user),
                        "dismiss the draft",
                    )),
                    false => Err(Error::input(
                        format!("{} has no address; nothing was sent", digest.user),
                        "put one in the roster, or set mail.domain",
                    )),
                })?)?;
                reply(self.deliver(db)?)
            }
        }
    }
}

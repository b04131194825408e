//! Why a user stands where they do, in plain words: which level decides, whose jobs weigh most, and what comes next.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::trend::{HISTORY_DAYS, PACE_DAYS, Trend, trend};
use super::{Decay, ShareTree, Standing};
use crate::db::Connection;
use crate::model::{Error, Period, Result, Seconds, Table, Timestamp, Zone};
use crate::row;
use crate::site::Cluster;
use crate::site::accounts::AssociationKey;
use crate::site::settings::Algorithm;
use crate::store::Snapshot;

const FORECAST_DAYS: i64 = 365;
const FORECAST_STEP: Seconds = Seconds(3_600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub text: String,
    /// The same, as a row for each of the user's associations.
    pub table: Table,
    /// What the text draws as bars, for a reader that can draw better.
    #[serde(default)]
    pub histories: Vec<History>,
}

/// The fair-share of one association, at even steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub account: String,
    pub factors: Vec<(chrono::NaiveDate, Option<f64>)>,
}

impl History {
    pub fn as_bars(&self) -> String {
        let bar = |(day, factor): &(chrono::NaiveDate, Option<f64>)| {
            factor.map(|factor| format!("\n  {day}  {:<40} {factor:.2}", "█".repeat((40.0 * factor).round() as usize)))
        };
        format!(
            "\nFair-share over the last {HISTORY_DAYS} days:{}",
            String::from_iter(self.factors.iter().filter_map(bar))
        )
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.*} %", usize::from(fraction < 0.0995), 100.0 * fraction)
}

fn name(standing: &Standing) -> &str {
    let key = &standing.association.key;
    if key.is_user() { &key.user } else { &key.account }
}

fn in_words(span: Seconds) -> String {
    match span.0 / 3_600 {
        0 => format!("{} minutes", span.0 / 60),
        1 => "an hour".to_owned(),
        hours @ 2..48 => format!("{hours} hours"),
        hours => format!("{} days", (hours + 12) / 24),
    }
}

struct Case<'a> {
    tree: &'a ShareTree,
    /// The user's association and the accounts above it that have shares, from the top down.
    path: Vec<usize>,
}

impl<'a> Case<'a> {
    fn new(tree: &'a ShareTree, user: usize) -> Self {
        let upward = std::iter::successors(Some(user), |position| {
            Some(tree.standings[*position].competes_in).filter(|above| *above != 0)
        });
        let mut path: Vec<usize> =
            upward.filter(|position| tree.standings[*position].association.shares.is_some()).collect();
        path.reverse();
        Self { tree, path }
    }

    fn at(&self, position: usize) -> &'a Standing {
        &self.tree.standings[position]
    }

    /// Its part of what it and its competitors used.
    fn used(&self, position: usize) -> f64 {
        let level = self.at(self.at(position).competes_in).usage;
        if level > 0.0 { self.at(position).usage / level } else { 0.0 }
    }

    fn is_over(&self, position: usize) -> bool {
        self.used(position) > self.at(position).level_shares * 1.001
    }

    fn among(&self, position: usize) -> &str {
        match self.at(position).competes_in {
            0 => "the cluster",
            level => name(self.at(level)),
        }
    }

    fn is_below(&self, mut position: usize, account: usize) -> bool {
        while position != account && position != 0 {
            position = self.at(position).above;
        }
        position == account
    }

    /// The level that holds the user back most. Under Fair Tree, a higher level always outweighs a lower one.
    fn deciding(&self, algorithm: Algorithm) -> Option<usize> {
        let mut over = self.path.iter().copied().filter(|position| self.is_over(*position));
        let excess = |position: &usize| self.used(*position) / self.at(*position).level_shares;
        if algorithm == Algorithm::FairTree { over.next() } else { over.max_by(|a, b| excess(a).total_cmp(&excess(b))) }
    }

    fn heaviest(&self, account: usize) -> Vec<(&str, f64)> {
        let mut by_user = std::collections::BTreeMap::<&str, f64>::new();
        for (position, standing) in self.tree.standings.iter().enumerate() {
            if standing.association.key.is_user() && standing.usage > 0.0 && self.is_below(position, account) {
                *by_user.entry(name(standing)).or_default() += standing.usage / self.at(account).usage;
            }
        }
        let mut users: Vec<_> = by_user.into_iter().collect();
        users.sort_by(|a, b| b.1.total_cmp(&a.1));
        users.truncate(3);
        users
    }

    /// How long until `position` is within its share, if the others keep their pace and it keeps `own_pace` of its own.
    fn recovery(&self, position: usize, pace: &ShareTree, own_pace: f64, decay: Decay) -> Option<Seconds> {
        let pace_of = |position: usize| {
            pace.position(&self.at(position).association.key).map_or(0.0, |found| pace.standings[found].usage)
        };
        let (own, level) = (self.at(position), self.at(position).competes_in);
        let (others, others_pace) = (self.at(level).usage - own.usage, pace_of(level) - pace_of(position));
        (1..=FORECAST_DAYS * 24).map(|step| FORECAST_STEP * step).find(|span| {
            let (left, fresh) = (
                decay.factor(*span),
                decay.accrued(Period { start: Timestamp::EPOCH, end: Timestamp(span.0) }, Timestamp(span.0)),
            );
            let own_then = own.usage * left + own_pace * pace_of(position) * fresh;
            own_then <= own.level_shares * (own_then + others * left + others_pace * fresh)
        })
    }

    fn level_in_words(&self, level: usize) -> String {
        let standing = self.at(level);
        let verdict = match self.is_over(level) {
            _ if standing.level_shares == 0.0 => "with no shares, it comes last there however little it uses",
            true => "over its share",
            false => "within its share",
        };
        let (share, used, among) = (percent(standing.level_shares), percent(self.used(level)), self.among(level));
        format!("  {} has a share of {share} of {among} and has lately used {used}: {verdict}.\n", name(standing))
    }

    fn no_cause_in_words(&self) -> &'static str {
        if self.path.iter().any(|level| self.at(*level).level_shares == 0.0) {
            return "\nOnly staff can change that, by giving it shares.\n";
        }
        "\nNo level is over its share, so nothing is holding these jobs back; \
         those who rank higher have used still less of theirs.\n"
    }

    /// `charging` is what each association's running jobs add in a second.
    fn cause_in_words(&self, level: usize, heaviest: &[(&str, f64)], charging: &[(AssociationKey, f64)]) -> String {
        let mut text = format!("\nWhat weighs most is {}'s use of {}.", name(self.at(level)), self.among(level));
        if !self.at(level).association.key.is_user() {
            let parts = Vec::from_iter(heaviest.iter().map(|(user, part)| format!("{user} ({})", percent(*part))));
            text += &format!(" Most of it is the jobs of {}.", parts.join(", "));
        }
        let is_below = |key: &AssociationKey| self.tree.position(key).is_some_and(|found| self.is_below(found, level));
        let running: f64 = charging.iter().filter(|(key, _)| is_below(key)).map(|(_, rate)| rate).sum();
        if running > 0.0 {
            text += &format!(" Jobs running now add {running:.0} billing units a second.");
        }
        text
    }
}

fn forecast_in_words(group: &str, forecast: [Option<Seconds>; 2], zone: Zone, now: Timestamp) -> String {
    let [stopped, carrying_on] = forecast.map(|span| match span {
        Some(span) => format!("is back within its share in about {}, on {}", in_words(span), zone.date(now + span)),
        None => "stays over its share".to_owned(),
    });
    format!(
        "\n\nSupposing that the others keep their pace of the last {PACE_DAYS} days:\n  \
         if {group} stops now, it {stopped};\n  if it carries on, it {carrying_on}.\n"
    )
}

pub fn explain(
    snapshot: &Snapshot,
    db: &Connection,
    cluster: &Cluster,
    now: Timestamp,
    user: &str,
    account: Option<&str>,
) -> Result<Explanation> {
    let Trend { tree, history, pace, charging } = trend(snapshot, db, cluster, now, user)?;
    let wanted = |key: &AssociationKey| key.user == user && account.is_none_or(|account| key.account == account);
    let own: Vec<usize> =
        (0..tree.standings.len()).filter(|position| wanted(&tree.standings[*position].association.key)).collect();
    if own.is_empty() {
        let problem = format!("{user} has no place in {} on {}", account.unwrap_or("any account"), cluster.name);
        return Err(Error::input(
            problem,
            "name a user, as in `coreyear fairshare NAME`; `coreyear sshare -a` lists them",
        ));
    }
    let (decay, zone) = (Decay::new(&cluster.fairshare), snapshot.zone());
    let users = || tree.standings.iter().filter(|standing| standing.association.key.is_user());

    let (mut text, mut histories) = (String::new(), Vec::new());
    let mut table = Table::new([
        "user",
        "account",
        "fair_share",
        "users_ahead",
        "deciding_level",
        "heaviest_user",
        "hours_if_stopped",
        "hours_at_this_pace",
    ]);
    for position in own {
        let (case, standing) = (Case::new(&tree, position), &tree.standings[position]);
        let (key, ahead) = (&standing.association.key, users().filter(|other| other.factor > standing.factor).count());
        let _ = writeln!(
            text,
            "{user} in {} has a fair-share of {:.2} out of 1: {ahead} of {} users' places rank higher.\n",
            key.account,
            standing.factor,
            users().count()
        );
        text.extend(case.path.iter().map(|level| case.level_in_words(*level)));
        let deciding = case.deciding(cluster.fairshare.algorithm);
        let heaviest = deciding.map(|level| case.heaviest(level)).unwrap_or_default();
        let forecast = [0.0, 1.0].map(|own_pace| case.recovery(deciding?, &pace, own_pace, decay));
        text += &match deciding {
            None => case.no_cause_in_words().to_owned(),
            Some(level) => {
                let cause = case.cause_in_words(level, &heaviest, &charging);
                cause + &forecast_in_words(name(case.at(level)), forecast, zone, now)
            }
        };
        if cluster.fairshare.half_life > Seconds(0) {
            let _ = writeln!(
                text,
                "Usage counts half as much after {}. It only orders the queue: it never stops a job.",
                in_words(cluster.fairshare.half_life)
            );
        }
        let factor_in =
            |then: &[(AssociationKey, f64)]| then.iter().find(|(own, _)| own == key).map(|(_, factor)| *factor);
        let factors = history.iter().map(|(instant, then)| (zone.date(*instant), factor_in(then))).collect();
        let past = History { account: key.account.clone(), factors };
        let _ = writeln!(text, "{}\n", past.as_bars());
        histories.push(past);
        let [stopped, carrying_on] = forecast.map(|span| span.map(|span| span.0 / 3_600));
        let (level, heaviest) = (deciding.map(|level| name(case.at(level))), heaviest.first().map(|(user, _)| *user));
        table.rows.push(row![
            user,
            key.account.as_str(),
            standing.factor,
            ahead as u64,
            level,
            heaviest,
            stopped,
            carrying_on
        ]);
    }
    Ok(Explanation { text: format!("{}\n", text.trim_end()), table, histories })
}

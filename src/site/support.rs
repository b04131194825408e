//! The settings for telemetry, mail and outreach.

use std::path::PathBuf;

use chrono::{Datelike, NaiveDate, NaiveTime, Weekday};
use serde::{Deserialize, Serialize};

use super::faults;
use super::server::is_web_address;
use super::waste::Rule;
use crate::model::{Seconds, Timestamp, Zone};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// How often the bundled scheduler samples its own machine.
    pub interval: Seconds,
    /// Between samples that are further apart than this, nothing is known.
    pub max_gap: Seconds,
    pub thin_after: Seconds,
    pub thin_to: Seconds,
    pub delete_after: Option<Seconds>,
    pub prometheus: Vec<Prometheus>,
}

impl Telemetry {
    pub(super) fn check(&self) -> Result<(), String> {
        let step = |key: &str, span: Seconds| match (Seconds(1)..=Seconds::HOUR).contains(&span) {
            true => Ok(()),
            false => Err(format!("{key} goes from \"00:00:01\" to \"01:00:00\"")),
        };
        step("telemetry.interval", self.interval)?;
        step("telemetry.thin_to", self.thin_to)?;
        faults::each("telemetry.prometheus", &self.prometheus, |source, _| {
            step("step", source.step)?;
            faults::first([(!is_web_address(&source.url), "url must be like \"http://localhost:9090\"")])
        })
    }
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            interval: Seconds(30),
            max_gap: Seconds::MINUTE * 15,
            thin_after: Seconds::DAY * 45,
            thin_to: Seconds::MINUTE * 10,
            delete_after: None,
            prometheus: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prometheus {
    pub url: String,
    pub cluster: Option<String>,
    /// Matchers that every query gets, such as `cluster="graham"`.
    pub selector: String,
    pub node_label: String,
    /// No shorter than the time between its scrapes.
    pub step: Seconds,
    /// Holds a bearer token.
    pub token_file: Option<PathBuf>,
}

impl Default for Prometheus {
    fn default() -> Self {
        Self {
            url: String::new(),
            cluster: None,
            selector: String::new(),
            node_label: "instance".to_owned(),
            step: Seconds::MINUTE,
            token_file: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Folder,
    Smtp,
    Sendmail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Security {
    Starttls,
    Tls,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mail {
    /// Until it is set mail is off: messages are written to the folder, and none is made without being asked for.
    pub transport: Option<Transport>,
    pub from: Option<String>,
    pub reply_to: Option<String>,
    /// Someone with no address in the roster is `username@domain`.
    pub domain: Option<String>,
    /// Within the data directory, unless it is absolute.
    pub folder: PathBuf,
    pub sendmail: PathBuf,
    pub host: String,
    pub port: Option<u16>,
    pub security: Security,
    /// A certificate authority to trust besides the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub per_minute: u32,
    pub give_up_after: Seconds,
    /// Whether the service sends each PI's report when a month ends.
    pub monthly_reports: bool,
}

impl Default for Mail {
    fn default() -> Self {
        Self {
            transport: None,
            from: None,
            reply_to: None,
            domain: None,
            folder: "mail".into(),
            sendmail: "/usr/sbin/sendmail".into(),
            host: "localhost".to_owned(),
            port: None,
            security: Security::Starttls,
            ca_file: None,
            username: None,
            password_file: None,
            per_minute: 60,
            give_up_after: Seconds::DAY * 3,
            monthly_reports: true,
        }
    }
}

impl Mail {
    pub fn is_on(&self) -> bool {
        self.transport.is_some()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for (key, address) in [("from", &self.from), ("reply_to", &self.reply_to)] {
            if let Some(address) =
                address.as_ref().filter(|address| address.parse::<lettre::message::Mailbox>().is_err())
            {
                return Err(format!(
                    "mail.{key} is {address:?}; write it like \"Research Computing <help@example.org>\""
                ));
            }
        }
        faults::first([
            (
                self.domain.as_ref().is_some_and(|domain| lettre::Address::new("a", domain).is_err()),
                "mail.domain must be like \"example.org\"",
            ),
            (
                self.from.is_none() && matches!(self.transport, Some(Transport::Smtp | Transport::Sendmail)),
                "mail.from must be set to send mail",
            ),
            (
                self.username.is_some() != self.password_file.is_some(),
                "mail.username and mail.password_file go together",
            ),
            (
                self.username.is_some() && self.security == Security::None,
                "mail.security is \"none\", which would send the password in the clear",
            ),
            (self.per_minute == 0, "mail.per_minute must be above 0"),
        ])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outreach {
    pub look_back: Seconds,
    pub cool_down: Seconds,
    /// A rule is worth a mail once its waste reaches one of these, or, if it wastes no hours, covers this many jobs.
    pub min_core_hours: f64,
    pub min_gpu_hours: f64,
    pub min_jobs: u64,
    /// The rules whose mail goes without review, once mail is on.
    pub automatic: Vec<Rule>,
    pub exempt_users: Vec<String>,
    pub exempt_accounts: Vec<String>,
    pub working_days: Vec<Weekday>,
    pub working_hours: [u32; 2],
    pub holidays: Vec<NaiveDate>,
    /// The PI gets a copy once the person has had this many digests about the same rule within `repeats_within`.
    pub copy_pi_after: usize,
    pub repeats_within: Seconds,
    pub signature: String,
}

impl Default for Outreach {
    fn default() -> Self {
        use Weekday::*;
        Self {
            look_back: Seconds::DAY * 30,
            cool_down: Seconds::DAY * 14,
            min_core_hours: 10.0,
            min_gpu_hours: 1.0,
            min_jobs: 5,
            automatic: Vec::new(),
            exempt_users: Vec::new(),
            exempt_accounts: Vec::new(),
            working_days: vec![Mon, Tue, Wed, Thu, Fri],
            working_hours: [9, 17],
            holidays: Vec::new(),
            copy_pi_after: 2,
            repeats_within: Seconds::DAY * 90,
            signature: "Research Computing".to_owned(),
        }
    }
}

impl Outreach {
    /// Now, or else when work next begins.
    pub fn working_time(&self, zone: Zone, now: Timestamp) -> Timestamp {
        let hours = |day: NaiveDate| {
            self.working_hours
                .map(|hour| zone.instant(day.and_time(NaiveTime::MIN) + chrono::Duration::hours(hour.into())))
        };
        let days = zone
            .date(now)
            .iter_days()
            .take(366)
            .filter(|day| self.working_days.contains(&day.weekday()) && !self.holidays.contains(day));
        days.map(hours).find(|[_, end]| now < *end).map_or(now, |[start, _]| start.max(now))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let [start, end] = self.working_hours;
        faults::first([
            (self.working_days.is_empty(), "outreach.working_days must have a day"),
            (start >= end || end > 24, "outreach.working_hours must be like [9, 17]"),
        ])
    }
}

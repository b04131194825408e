//! Commands about telemetry, waste, mail and monthly reports.

use std::path::PathBuf;

use super::period::Dates;
use super::render::{self, Output};
use crate::app::{Client, MonthlyRequest, OutboxRequest, OutreachRequest, Reply, Request, TelemetryRequest, Whose};
use crate::billing::Month;
use crate::efficiency::ranking::{By, Query};
use crate::model::error::AtPath;
use crate::model::{Error, Period, Result};
use crate::reports::monthly::Format;
use crate::site::read_text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Rank users, groups or job families by what their waste cost, with what to ask for instead
    Efficiency {
        #[arg(long, value_enum, default_value = "user")]
        by: By,
        #[command(flatten)]
        dates: Dates,
        #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
        user: Vec<String>,
        #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
        account: Vec<String>,
        #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
        pi: Vec<String>,
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        /// Only the first rows
        #[arg(long, value_name = "N")]
        top: Option<usize>,
        /// Instead, try the advice on the stored jobs in order of time: how often it was too small, and what it
        /// recovered
        #[arg(long, conflicts_with_all = ["by", "from", "to", "user", "account", "pi", "top"])]
        backtest: bool,
    },
    /// Find waste, review the mail about it, and see whether that worked
    #[command(subcommand)]
    Outreach(Outreach),
    /// Each PI's monthly report, and the site's
    #[command(subcommand)]
    Report(Report),
    /// List, send or retry the messages that Coreyear has made
    Outbox {
        #[command(subcommand)]
        request: Option<OutboxRequest>,
    },
    /// Read samples from Prometheus, or thin old ones
    #[command(subcommand)]
    Telemetry(Telemetry),
}

#[derive(clap::Subcommand)]
pub enum Outreach {
    /// Look for waste, and draft one digest for each person [default: the last 30 days]
    Scan(Dates),
    /// Change a draft, in $EDITOR unless the new text is given
    Edit {
        draft: String,
        #[arg(long)]
        subject: Option<String>,
        /// Holds the new text; - is standard input
        #[arg(long, value_name = "FILE")]
        body: Option<PathBuf>,
    },
    #[command(flatten)]
    Ask(OutreachRequest),
}

#[derive(clap::Subcommand)]
pub enum Report {
    /// Print a report
    Show {
        /// Such as 2026-09 [default: last month]
        #[arg(long)]
        month: Option<Month>,
        /// [default: your own group, or for staff the whole site]
        #[arg(long)]
        pi: Option<String>,
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Write every report that you may read, or one PI's, as files
    Export {
        #[arg(long)]
        month: Option<Month>,
        #[arg(long)]
        pi: Option<String>,
        #[arg(long, value_enum, default_value = "pdf")]
        format: Format,
        #[arg(long, default_value = ".", value_name = "DIR")]
        into: PathBuf,
    },
    /// Mail each PI their report, and the staff the site's. Nobody gets one twice
    Send {
        #[arg(long)]
        month: Option<Month>,
        /// Even though records seem to be missing
        #[arg(long)]
        anyway: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Telemetry {
    /// Read the Prometheus servers in the settings [default: since the last time]. The service does this by itself
    Pull(Dates),
    /// Move waiting samples into Parquet and thin old ones. The service does this by itself
    Tidy,
}

fn in_editor(client: &Client, draft: &str) -> Result<(Option<String>, Option<String>)> {
    let shown = Request::Outreach(OutreachRequest::Show { draft: draft.to_owned() });
    let text =
        client.ask(shown, |reply| if let Reply::Explanation(shown) = reply { Some(shown.text) } else { None })?;
    let file = tempfile::Builder::new().suffix(".txt").tempfile()?;
    std::fs::write(file.path(), &text[text.find("Subject: ").unwrap_or(0)..]).at_path(file.path())?;
    let editor = ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or("vi".to_owned());
    if !std::process::Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file.path())
        .status()?
        .success()
    {
        return Err(Error::input(
            format!("{editor} failed, and the draft is as it was"),
            "set $EDITOR, or give --body FILE",
        ));
    }
    let edited = read_text(file.path())?;
    Ok(match edited.strip_prefix("Subject:").and_then(|rest| rest.split_once('\n')) {
        Some((subject, body)) => (Some(subject.trim().to_owned()), Some(body.trim_start_matches('\n').to_owned())),
        None => (None, Some(edited)),
    })
}

impl Command {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        let request = match self {
            Self::Efficiency { backtest: true, cluster, .. } => Request::Backtest { cluster },
            Self::Efficiency { by, dates, user, account, pi, cluster, top, .. } => {
                let period = Period::between(dates.read(client)?);
                Request::Efficiency {
                    cluster,
                    query: Query { by, period, users: user, accounts: account, pis: pi, top },
                }
            }
            Self::Outreach(Outreach::Scan(dates)) => Request::Outreach(OutreachRequest::Scan(
                Some(dates.read(client)?).filter(|bounds| *bounds != [None; 2]).map(Period::between),
            )),
            Self::Outreach(Outreach::Edit { draft, subject, body }) => {
                let (subject, body) = match (subject, body) {
                    (None, None) => in_editor(client, &draft)?,
                    (subject, body) => (subject, body.as_deref().map(read_text).transpose()?),
                };
                Request::Outreach(OutreachRequest::Edit { draft, subject, body })
            }
            Self::Outreach(Outreach::Ask(request)) => Request::Outreach(request),
            Self::Report(Report::Show { month, pi, format }) => {
                Request::Monthly(MonthlyRequest::Render { month, whose: pi.map_or(Whose::Own, Whose::Pi), format })
            }
            Self::Report(Report::Export { month, pi, format, into }) => {
                let request = MonthlyRequest::Render { month, whose: pi.map_or(Whose::All, Whose::Pi), format };
                return render::files(client, Request::Monthly(request), &into, output);
            }
            Self::Report(Report::Send { month, anyway }) => Request::Monthly(MonthlyRequest::Send { month, anyway }),
            Self::Outbox { request } => Request::Outbox(request.unwrap_or(OutboxRequest::List)),
            Self::Telemetry(Telemetry::Pull(dates)) => {
                dates.read(client).map(|[from, to]| Request::Telemetry(TelemetryRequest::Pull { from, to }))?
            }
            Self::Telemetry(Telemetry::Tidy) => Request::Telemetry(TelemetryRequest::Tidy),
        };
        render::replies(client, request, output)
    }
}

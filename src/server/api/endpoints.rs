//! Every endpoint. The routes, the OpenAPI document and the portal's tables and forms are all made from this list.

use super::arguments::Kind::{Count, Flag, Job, Month, OneOf, Text};
use super::arguments::{Arguments, Parameter, optional, required};
use crate::app::queue::{Action, Filter, QueueRequest};
use crate::app::{
    AccessRequest, DelegateRequest, Format, InvoiceRequest, JobSearch, MonthlyRequest, OutboxRequest, OutreachRequest,
    Request, RoleRequest, SiteRequest, StoreRequest, TokenRequest, View, Whose,
};
use crate::efficiency::ranking;
use crate::model::{Error, Result, State};
use crate::scheduler::Control;
use crate::site::sheet::Upload;
use crate::usage::totals::{self, Key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// `GET`: rows, in pages.
    Rows,
    /// `GET`: a file.
    Document,
    /// `POST`.
    Change,
}

pub struct Endpoint {
    pub shape: Shape,
    /// Below `/api/v1/`.
    pub path: &'static str,
    pub about: &'static str,
    pub parameters: &'static [Parameter],
    pub request: fn(&Arguments<'_>) -> Result<Request>,
}

macro_rules! endpoints {
    ($(
        $shape:ident $path:literal $about:literal [$($parameter:expr),* $(,)?] |$arguments:pat_param| $request:expr;
    )*) => {
        pub const ENDPOINTS: &[Endpoint] = &[$(Endpoint {
            shape: Shape::$shape,
            path: $path,
            about: $about,
            parameters: &[$($parameter),*],
            request: |$arguments| Ok($request),
        }),*];
    };
}

const CLUSTER: Parameter = optional("cluster", Text, "The cluster, if not the first");
const FROM: Parameter = optional("from", Text, "The start of the period, such as 2026-04-01 or now-7days");
const TO: Parameter = optional("to", Text, "The end of the period, which is not part of it");
const USER: Parameter = optional("user", Text, "Only this user's");
const ACCOUNT: Parameter = optional("account", Text, "Only this account's");
const PI: Parameter = optional("pi", Text, "The PI's username");
const JOB: Parameter = required("id", Job, "The job's id");
const MEMBER: Parameter = required("user", Text, "The person's username");
const INVOICE: Parameter = required("invoice", Text, "Such as INV-000012 or DRAFT-7");
const LINE: Parameter = required("line", Count(1_000_000), "The line's number");
const DRAFT: Parameter = required("draft", Text, "The draft's user or id");
const MONTH: Parameter = required("month", Month, "Such as 2026-09");
const YEAR: Parameter = required("year", Count(2_999), "The year in which the fee year starts");
const ID: Parameter = required("id", Count(u32::MAX), "Its id");
const WORDS: Parameter = required("text", Text, "What to say");
const RANKINGS: &[&str] = &["user", "account", "pi", "family", "rule", "job"];

fn search(given: &Arguments<'_>) -> Result<JobSearch> {
    let state = given.get("state").map(|text| {
        State::typed(&text).ok_or_else(|| Error::Usage(format!("state is {text:?}; give one like FAILED")))
    });
    let (user, account, text) =
        (given.get("user"), given.get("account"), given.get("search").map(|text| text.trim().to_owned()));
    Ok(JobSearch { period: given.recent_period()?, user, account, state: state.transpose()?, text })
}

fn usage(given: &Arguments<'_>) -> Result<totals::Query> {
    let only = [(Key::User, "user"), (Key::Account, "account"), (Key::Pi, "pi"), (Key::Cluster, "cluster")];
    let only =
        only.into_iter().map(|(key, name)| (key, given.list(name))).filter(|(_, names)| !names.is_empty()).collect();
    let ([from, to], mut by) = (given.bounds()?, Vec::new());
    given.choices("by")?.into_iter().for_each(|key| by.extend((!by.contains(&key)).then_some(key)));
    Ok(totals::Query { by, from, to, running_until: None, only })
}

fn ranking(given: &Arguments<'_>) -> Result<ranking::Query> {
    let (by, period) = (given.choices("by")?.pop().unwrap_or_default(), given.recent_period()?);
    Ok(ranking::Query {
        by,
        period,
        users: given.list("user"),
        accounts: given.list("account"),
        pis: given.list("pi"),
        top: None,
    })
}

fn report(given: &Arguments<'_>) -> Result<MonthlyRequest> {
    let whose = given.get("pi").map_or(if given.flag("site") { Whose::Site } else { Whose::Own }, Whose::Pi);
    let format = given.choices("format")?.pop().unwrap_or(crate::reports::monthly::Format::Html);
    Ok(MonthlyRequest::Render { month: given.parsed("month")?, whose, format })
}

endpoints! {
    Rows "me" "Who you are, your role, and the groups that you act for" []
        |_| Request::View(View::Me);
    Rows "jobs" "Your jobs and your groups', of the last 30 days unless a period is given"
        [
            CLUSTER,
            FROM,
            TO,
            USER,
            ACCOUNT,
            optional("state", Text, "Such as FAILED"),
            optional("search", Text, "An id, or part of a name"),
        ]
        |given| Request::View(View::Jobs(given.get("cluster"), search(given)?));
    Rows "jobs/{id}" "A job's figures, and what to change" [JOB, CLUSTER]
        |given| Request::Job { cluster: given.get("cluster"), id: given.job()? };
    Rows "jobs/{id}/samples" "A job's curves, for each node and card" [JOB, CLUSTER]
        |given| Request::Job { cluster: given.get("cluster"), id: given.job()? };
    Rows "jobs/{id}/why" "What a job is waiting for" [JOB]
        |given| Request::Queue(QueueRequest::Why(given.job()?));
    Change "jobs/{id}/cancel" "Cancel a job" [JOB]
        |given| Request::Queue(QueueRequest::Act {
            filter: Filter::id(given.job()?),
            action: Action::Control(Control::Cancel),
        });
    Rows "queue" "The jobs that wait or run" [CLUSTER, USER]
        |given| Request::View(View::Queue(given.get("cluster"), given.get("user")));
    Rows "nodes" "What each node holds now, and how busy it is" [CLUSTER]
        |given| Request::View(View::Nodes(given.get("cluster")));
    Rows "gpus" "How busy each card is now" [CLUSTER]
        |given| Request::View(View::Gpus(given.get("cluster")));
    Rows "days" "Utilization and waits by day, of the last 30 days unless a period is given" [CLUSTER, FROM, TO]
        |given| Request::View(View::Days(given.get("cluster"), given.recent_period()?));
    Rows "usage" "Core-years and their kin"
        [optional("by", Text, "Keys, such as user,month"), FROM, TO, USER, ACCOUNT, PI, CLUSTER]
        |given| Request::Usage(usage(given)?);
    Rows "efficiency" "Waste by what it cost, of the last 30 days unless a period is given"
        [optional("by", OneOf(RANKINGS), "What to rank"), FROM, TO, USER, ACCOUNT, PI, CLUSTER]
        |given| Request::Efficiency { cluster: given.get("cluster"), query: ranking(given)? };
    Rows "shares" "The share tree" [CLUSTER]
        |given| Request::View(View::Shares(given.get("cluster")));
    Rows "fairshare" "A user's fair-share, and when it will recover" [CLUSTER, USER, ACCOUNT]
        |given| Request::ExplainShare {
            cluster: given.get("cluster"),
            user: given.get("user"),
            account: given.get("account"),
        };
    Rows "storage" "Space and files against quota" [USER]
        |given| Request::View(View::Storage(given.get("user")));
    Rows "awards" "Awards: target, used, pace and the projected end" [CLUSTER]
        |given| Request::Awards { cluster: given.get("cluster") };
    Document "reports/{month}" "A group's monthly report, or the site's"
        [
            MONTH,
            PI,
            optional("site", Flag, "The whole site's"),
            optional("format", OneOf(&["html", "pdf", "csv", "text"]), "Its form"),
        ]
        |given| Request::Monthly(report(given)?);
    Change "reports/{month}/send" "Mail a month's reports"
        [MONTH, optional("anyway", Flag, "Even though records seem to be missing")]
        |given| Request::Monthly(MonthlyRequest::Send { month: given.parsed("month")?, anyway: given.flag("anyway") });

    Rows "roles" "Roles under PIs, and whether each is approved" []
        |_| Request::Role(RoleRequest::Roles);
    Change "roles/approve" "Approve a person's role" [MEMBER, PI]
        |given| Request::Role(RoleRequest::Approve { user: given.text("user"), pi: given.get("pi") });
    Rows "delegates" "Who acts for which PI" []
        |_| Request::Access(AccessRequest::Delegate(DelegateRequest::List));
    Change "delegates/add" "Let someone act for you" [MEMBER, PI]
        |given| Request::Access(AccessRequest::Delegate(DelegateRequest::Add {
            user: given.text("user"),
            pi: given.get("pi"),
        }));
    Change "delegates/remove" "Take that back" [MEMBER, PI]
        |given| Request::Access(AccessRequest::Delegate(DelegateRequest::Remove {
            user: given.text("user"),
            pi: given.get("pi"),
        }));
    Rows "members" "The roster" []
        |_| Request::Site(SiteRequest::ListMembers);
    Change "members/import" "Add to the roster or update it"
        [required("csv", Text, "Rows under a heading, as a spreadsheet has them")]
        |given| Request::Site(SiteRequest::ImportMembers {
            upload: Upload::new("the roster", given.text("csv").replace("\r\n", "\n")),
            date_order: None,
            dry_run: false,
            must_exist: None,
        });
    Change "members/{user}/close" "Close a person's account" [MEMBER]
        |given| Request::Role(RoleRequest::Close { user: given.text("user"), on: None });
    Change "members/{user}/reopen" "Open a closed account again" [MEMBER]
        |given| Request::Role(RoleRequest::Reopen { user: given.text("user") });

    Rows "invoices" "Invoices and credit notes" [PI, optional("month", Month, "Only this month's")]
        |given| Request::Invoice(InvoiceRequest::List { pi: given.get("pi"), month: given.parsed("month")? });
    Rows "invoices/{invoice}" "An invoice's lines" [INVOICE]
        |given| Request::Invoice(InvoiceRequest::Show { invoice: given.text("invoice") });
    Rows "invoices/{invoice}/lines/{line}" "The jobs, readings or proration behind a line" [INVOICE, LINE]
        |given| Request::Invoice(InvoiceRequest::Trace { invoice: given.text("invoice"), line: given.count("line") });
    Document "invoices/{invoice}/document" "An invoice as its reader sees it"
        [INVOICE, optional("format", OneOf(&["pdf", "html"]), "Its form")]
        |given| Request::Invoice(InvoiceRequest::Render {
            invoices: vec![given.text("invoice")],
            month: None,
            format: given.choices("format")?.pop().unwrap_or(Format::Pdf),
        });
    Change "invoices/{invoice}/approve" "Approve a draft"
        [INVOICE, optional("on_paper", Text, "For staff: how the PI gave their approval")]
        |given| Request::Invoice(InvoiceRequest::Approve {
            invoices: vec![given.text("invoice")],
            on_paper: given.get("on_paper"),
        });
    Change "invoices/{invoice}/query" "Ask about a line of a draft" [INVOICE, LINE, WORDS]
        |given| Request::Invoice(InvoiceRequest::Query {
            invoice: given.text("invoice"),
            line: given.count("line"),
            question: given.text("text"),
        });
    Change "invoices/{invoice}/answer" "Answer a PI's question" [INVOICE, LINE, WORDS]
        |given| Request::Invoice(InvoiceRequest::Answer {
            invoice: given.text("invoice"),
            line: given.count("line"),
            answer: given.text("text"),
        });
    Change "invoices/{invoice}/drop" "Drop a member from a draft" [INVOICE, MEMBER]
        |given| Request::Invoice(InvoiceRequest::Drop { invoice: given.text("invoice"), user: given.text("user") });
    Change "invoices/{invoice}/pay" "Record a payment"
        [INVOICE, optional("amount", Text, "If not the balance"), optional("reference", Text, "The payer's reference")]
        |given| Request::Invoice(InvoiceRequest::Pay {
            invoice: given.text("invoice"),
            amount: given.parsed("amount")?,
            date: None,
            reference: given.text("reference"),
        });
    Rows "statement" "A PI's invoices, credit notes and payments" [PI]
        |given| Request::Invoice(InvoiceRequest::Statement { pi: given.get("pi") });
    Rows "journal" "The ledger's postings" []
        |_| Request::Invoice(InvoiceRequest::Journal { from: None, to: None });
    Rows "fees" "Each member's fee for a year" [YEAR]
        |given| Request::Invoice(InvoiceRequest::Fees { year: given.count("year"), prorate: None });
    Change "fees/waive" "Reduce or waive a fee"
        [MEMBER, YEAR, required("percent", Text, "From 0 to 100"), required("reason", Text, "For the record")]
        |given| Request::Invoice(InvoiceRequest::Waive {
            user: given.text("user"),
            year: given.count("year"),
            percent: given.parsed("percent")?.unwrap_or_default(),
            reason: given.text("reason"),
        });
    Change "billing/draft" "Draft a month's invoices" [MONTH]
        |given| Request::Invoice(InvoiceRequest::Draft { month: given.parsed("month")?, through: None });
    Change "billing/issue" "Number and post the approved invoices" []
        |_| Request::Invoice(InvoiceRequest::Issue { invoices: Vec::new(), reprice: false });

    Rows "outreach" "Drafts of mail about waste" [optional("all", Flag, "Also what was sent, dismissed or snoozed")]
        |given| Request::Outreach(OutreachRequest::List { all: given.flag("all") });
    Rows "outreach/effect" "Each person's waste before and after their latest mail" []
        |_| Request::Outreach(OutreachRequest::Effect);
    Change "outreach/scan" "Look for waste, and bring the drafts up to date" []
        |_| Request::Outreach(OutreachRequest::Scan(None));
    Rows "outreach/drafts/{draft}" "A draft's text" [DRAFT]
        |given| Request::Outreach(OutreachRequest::Show { draft: given.text("draft") });
    Change "outreach/drafts/{draft}/edit" "Change a draft"
        [DRAFT, optional("subject", Text, "The subject"), optional("body", Text, "The text")]
        |given| Request::Outreach(OutreachRequest::Edit {
            draft: given.text("draft"),
            subject: given.get("subject"),
            body: given.get("body"),
        });
    Change "outreach/drafts/{draft}/send" "Send a draft" [DRAFT]
        |given| Request::Outreach(OutreachRequest::Send { drafts: vec![given.text("draft")], all: false });
    Change "outreach/drafts/{draft}/dismiss" "Drop a draft" [DRAFT]
        |given| Request::Outreach(OutreachRequest::Dismiss { drafts: vec![given.text("draft")] });
    Change "outreach/drafts/{draft}/snooze" "Put a draft off" [DRAFT, optional("days", Count(3_650), "If not 14")]
        |given| Request::Outreach(OutreachRequest::Snooze {
            drafts: vec![given.text("draft")],
            days: given.parsed("days")?.unwrap_or(14),
        });
    Rows "outbox" "Messages, and what became of them" []
        |_| Request::Outbox(OutboxRequest::List);
    Change "outbox/{id}/retry" "Put a parked message back in line" [ID]
        |given| Request::Outbox(OutboxRequest::Retry { ids: vec![given.count("id")] });

    Rows "imports" "Every import, with its files and counts" []
        |_| Request::Store(StoreRequest::ListImports);
    Rows "imports/set-aside" "The rows that could not be loaded" []
        |_| Request::Store(StoreRequest::ListSetAside { import: None });
    Rows "audit" "Who changed what" []
        |_| Request::Audit;
    Rows "tokens" "Tokens and browser sessions" []
        |_| Request::Access(AccessRequest::Token(TokenRequest::List));
    Change "tokens/{id}/revoke" "End a token or a session" [ID]
        |given| Request::Access(AccessRequest::Token(TokenRequest::Revoke { id: given.count("id") }));
    Rows "sql" "A read-only query" [required("query", Text, "Over jobs, steps, storage and the tables of samples")]
        |given| Request::Sql { query: given.text("query"), as_parquet: false };
}

//! Commands for clusters, accounts, members and awards.

use std::path::{Path, PathBuf};

use chrono::NaiveDate;

use super::render::{self, Output};
use crate::app::{AssociationChange, Client, Request, RoleRequest, SiteRequest};
use crate::model::error::AtPath;
use crate::model::{Error, Result};
use crate::site::accounts::AssociationKey;
use crate::site::sheet::{DateOrder, Upload};
use crate::site::{read_text, sacctmgr, workbook};

fn upload(path: &Path) -> Result<Upload> {
    let is_workbook = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xlsx"));
    let text = if is_workbook {
        workbook::to_csv(std::io::BufReader::new(std::fs::File::open(path).at_path(path)?))
            .map_err(|error| error.at(path.display()))?
    } else {
        read_text(path)?
    };
    Ok(Upload::new(&path.display().to_string(), text))
}

/// A sheet of one row from the values that were given as options.
fn one_row(cells: &[(&str, Option<&str>)]) -> Result<Upload> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    let written = sheet
        .write_record(cells.iter().map(|(name, _)| name))
        .and_then(|()| sheet.write_record(cells.iter().map(|(_, value)| value.unwrap_or_default())));
    written.map_err(std::io::Error::from)?;
    let text = sheet.into_inner().map_err(csv::IntoInnerError::into_error)?;
    Ok(Upload::new("the command line", String::from_utf8_lossy(&text).into_owned()))
}

#[derive(clap::Subcommand)]
pub enum Clusters {
    /// Show the clusters in the settings and in the records
    List,
    /// Add a cluster to the settings
    Add {
        name: String,
        /// Take its nodes, partitions and rules from Slurm's configuration
        #[arg(long, value_name = "FILE")]
        slurm_conf: Option<PathBuf>,
    },
}

impl Clusters {
    pub fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::List => render::replies(client, Request::Site(SiteRequest::ListClusters), output),
            Self::Add { name, slurm_conf } => {
                client.local().and_then(|(app, caller)| app.add_cluster(caller, &name, slurm_conf.as_deref()))
            }
        }
    }
}

#[derive(clap::Args)]
pub struct OnCluster<Action: clap::Subcommand> {
    /// Needed where there are several
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
pub struct Association {
    account: String,
    /// This user's place in the account, rather than the account itself
    #[arg(long)]
    user: Option<String>,
    /// The account above [default: root]
    #[arg(long, value_name = "ACCOUNT")]
    parent: Option<String>,
    /// A whole number, or `parent`
    #[arg(long)]
    shares: Option<String>,
    /// An option of sacctmgr, such as MaxJobs=10; an empty value removes it
    #[arg(long = "option", value_name = "NAME=VALUE")]
    options: Vec<String>,
    /// The day from which it holds [default: now]
    #[arg(long, value_name = "DATE")]
    from: Option<NaiveDate>,
}

impl Association {
    fn change(self, is_new: bool) -> Result<AssociationChange> {
        let option = |text: &String| {
            text.split_once('=')
                .map(|(name, value)| (sacctmgr::option_name(name), value.to_owned()))
                .ok_or_else(|| Error::Usage(format!("--option is {text:?}; write NAME=VALUE")))
        };
        let (key, options) = (
            AssociationKey::new(&self.account, &self.user.unwrap_or_default()),
            self.options.iter().map(option).collect::<Result<_>>()?,
        );
        Ok(AssociationChange { key, is_new, parent: self.parent, shares: self.shares, options, from: self.from })
    }
}

#[derive(clap::Subcommand)]
pub enum Accounts {
    /// Load `sacctmgr dump` or `sacctmgr -P show qos`
    Import {
        file: PathBuf,
        /// The day from which a changed tree holds [default: now]
        #[arg(long, value_name = "DATE")]
        from: Option<NaiveDate>,
    },
    /// Show the tree
    List {
        /// Show the qualities of service instead
        #[arg(long)]
        qos: bool,
    },
    /// Add an account, or a user to one
    Add(Association),
    /// Change an account, or a user's place in one
    Set(Association),
}

impl OnCluster<Accounts> {
    pub fn request(self) -> Result<Request> {
        let cluster = self.cluster;
        Ok(Request::Site(match self.action {
            Accounts::Import { file, from } => SiteRequest::ImportAccounts { cluster, upload: upload(&file)?, from },
            Accounts::List { qos: false } => SiteRequest::ListAccounts { cluster },
            Accounts::List { qos: true } => SiteRequest::ListQos { cluster },
            Accounts::Add(association) => SiteRequest::PutAssociation { cluster, change: association.change(true)? },
            Accounts::Set(association) => SiteRequest::PutAssociation { cluster, change: association.change(false)? },
        }))
    }
}

#[derive(clap::Args)]
pub struct Person {
    username: String,
    #[arg(long)]
    name: Option<String>,
    #[arg(long)]
    email: Option<String>,
    /// One of those in [fees.prices]
    #[arg(long)]
    category: Option<String>,
    /// The PI's username
    #[arg(long)]
    pi: Option<String>,
    #[arg(long, value_name = "DATE")]
    opened: Option<String>,
    #[arg(long, value_name = "DATE")]
    closed: Option<String>,
    #[arg(long, value_name = "PERCENT")]
    discount: Option<String>,
    /// For a PI: what their invoices are charged to
    #[arg(long, value_name = "CODE")]
    funding_code: Option<String>,
    /// The day from which the category, PI or discount holds [default: the start of this fee year]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
}

impl Person {
    fn request(self, must_exist: bool) -> Result<SiteRequest> {
        let Self { username, name, email, category, pi, opened, closed, discount, funding_code, from } = &self;
        let given = [
            ("name", name),
            ("email", email),
            ("category", category),
            ("pi", pi),
            ("opened", opened),
            ("closed", closed),
            ("discount", discount),
            ("from", from),
            ("funding_code", funding_code),
        ];
        let cells: Vec<_> = [("username", Some(username.as_str()))]
            .into_iter()
            .chain(given.map(|(column, value)| (column, value.as_deref())))
            .collect();
        Ok(SiteRequest::ImportMembers {
            upload: one_row(&cells)?,
            date_order: None,
            dry_run: false,
            must_exist: Some(must_exist),
        })
    }
}

#[derive(clap::Args)]
pub struct SheetFile {
    /// CSV or xlsx
    file: PathBuf,
    /// How to read a date such as 03/04/2026
    #[arg(long, value_enum)]
    date_order: Option<DateOrder>,
    /// The headings of a file that has none
    #[arg(long, value_delimiter = ',', value_name = "A,B,…")]
    columns: Vec<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl SheetFile {
    fn upload(&self) -> Result<Upload> {
        Ok(Upload { columns: self.columns.clone(), ..upload(&self.file)? })
    }
}

#[derive(clap::Subcommand)]
pub enum Members {
    /// Load a roster
    Import(SheetFile),
    /// Show the roster
    List,
    /// Add a person
    Add(Person),
    /// Change what is known of a person
    Set(Person),
    #[command(flatten)]
    Role(RoleRequest),
}

impl Members {
    pub fn request(self) -> Result<Request> {
        Ok(Request::Site(match self {
            Self::Import(sheet) => SiteRequest::ImportMembers {
                upload: sheet.upload()?,
                date_order: sheet.date_order,
                dry_run: sheet.dry_run,
                must_exist: None,
            },
            Self::List => SiteRequest::ListMembers,
            Self::Add(person) => person.request(false)?,
            Self::Set(person) => person.request(true)?,
            Self::Role(request) => return Ok(Request::Role(request)),
        }))
    }
}

#[derive(clap::Args)]
pub struct Allocations {
    /// Needed to change awards where there are several
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    #[command(subcommand)]
    action: Option<AwardAction>,
}

#[derive(clap::Subcommand)]
enum AwardAction {
    /// Load awards
    Import(SheetFile),
    /// Show each award with what has been used of it (the default)
    List,
    /// Add or replace one award
    #[command(visible_alias = "add")]
    Set {
        account: String,
        /// The year in which the award year starts
        #[arg(long, required_unless_present = "start")]
        year: Option<String>,
        #[arg(long, value_name = "DATE")]
        start: Option<String>,
        /// [default: a year after the start]
        #[arg(long, value_name = "DATE")]
        end: Option<String>,
        #[arg(long)]
        core_years: Option<String>,
        #[arg(long)]
        rgu_years: Option<String>,
        /// Such as 50TB
        #[arg(long, value_name = "SIZE")]
        storage: Option<String>,
        /// Whether it is a budget that stops jobs [default: awards.hard in the settings]
        #[arg(long, value_name = "yes|no")]
        hard: Option<String>,
    },
}

impl Allocations {
    pub fn request(self) -> Result<Request> {
        let cluster = self.cluster;
        Ok(Request::Site(match self.action {
            None | Some(AwardAction::List) => return Ok(Request::Awards { cluster }),
            Some(AwardAction::Import(sheet)) => SiteRequest::ImportAwards {
                cluster,
                upload: sheet.upload()?,
                date_order: sheet.date_order,
                dry_run: sheet.dry_run,
            },
            Some(AwardAction::Set { account, year, start, end, core_years, rgu_years, storage, hard }) => {
                let cells = [
                    ("account", &Some(account)),
                    ("year", &year),
                    ("start", &start),
                    ("end", &end),
                    ("core_years", &core_years),
                    ("rgu_years", &rgu_years),
                    ("storage", &storage),
                    ("hard", &hard),
                ];
                SiteRequest::ImportAwards {
                    cluster,
                    upload: one_row(&cells.map(|(column, value)| (column, value.as_deref())))?,
                    date_order: None,
                    dry_run: false,
                }
            }
        }))
    }
}

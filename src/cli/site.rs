//! Commands for clusters, accounts, members and awards.

use std::path::{Path, PathBuf};

use chrono::NaiveDate;

use super::render::{self, Output};
use crate::app::{AssociationChange, Client, Request, SiteRequest};
use crate::model::{Error, Result};
use crate::site::accounts::AssociationKey;
use crate::site::sheet::{DateOrder, Upload};
use crate::site::{read_text, sacctmgr};

fn upload(path: &Path) -> Result<Upload> {
    Ok(Upload { name: path.display().to_string(), text: read_text(path)? })
}

/// A sheet of one row from the values that were given as options.
fn one_row(cells: &[(&str, Option<&str>)]) -> Result<Upload> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    let written = sheet
        .write_record(cells.iter().map(|(name, _)| name))
        .and_then(|()| sheet.write_record(cells.iter().map(|(_, value)| value.unwrap_or_default())));
    written.map_err(std::io::Error::from)?;
    Ok(Upload {
        name: "the command line".to_owned(),
        text: String::from_utf8_lossy(&sheet.into_inner().map_err(csv::IntoInnerError::into_error)?).into_owned(),
    })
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
    /// The day from which the category, PI or discount holds [default: the start of this fee year]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
}

impl Person {
    fn request(self, must_exist: bool) -> Result<SiteRequest> {
        let Self { username, name, email, category, pi, opened, closed, discount, from } = &self;
        let given = [
            ("name", name),
            ("email", email),
            ("category", category),
            ("pi", pi),
            ("opened", opened),
            ("closed", closed),
            ("discount", discount),
            ("from", from),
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

#[derive(clap::Subcommand)]
pub enum Members {
    /// Load a roster in CSV
    Import {
        file: PathBuf,
        /// How to read a date such as 03/04/2026
        #[arg(long, value_enum)]
        date_order: Option<DateOrder>,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show the roster
    List,
    /// Add a person
    Add(Person),
    /// Change what is known of a person
    Set(Person),
}

impl Members {
    pub fn request(self) -> Result<Request> {
        Ok(Request::Site(match self {
            Self::Import { file, date_order, dry_run } => {
                SiteRequest::ImportMembers { upload: upload(&file)?, date_order, dry_run, must_exist: None }
            }
            Self::List => SiteRequest::ListMembers,
            Self::Add(person) => person.request(false)?,
            Self::Set(person) => person.request(true)?,
        }))
    }
}

#[derive(clap::Subcommand)]
pub enum Allocations {
    /// Load awards from CSV with the columns account, year, core_years and rgu_years
    Import { file: PathBuf },
    /// Show each award with what has been used of it
    List,
    /// Add or replace one award
    #[command(visible_alias = "add")]
    Set {
        account: String,
        /// The year in which the award year starts
        #[arg(long)]
        year: String,
        #[arg(long)]
        core_years: Option<String>,
        #[arg(long)]
        rgu_years: Option<String>,
    },
}

impl OnCluster<Allocations> {
    pub fn request(self) -> Result<Request> {
        let cluster = self.cluster;
        Ok(Request::Site(match self.action {
            Allocations::Import { file } => SiteRequest::ImportAwards { cluster, upload: upload(&file)? },
            Allocations::List => SiteRequest::ListAwards { cluster },
            Allocations::Set { account, year, core_years, rgu_years } => {
                let cells = [
                    ("account", Some(account.as_str())),
                    ("year", Some(&year)),
                    ("core_years", core_years.as_deref()),
                    ("rgu_years", rgu_years.as_deref()),
                ];
                SiteRequest::ImportAwards { cluster, upload: one_row(&cells)? }
            }
        }))
    }
}

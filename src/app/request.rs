//! What can be asked, and what comes back.

use serde::{Deserialize, Serialize};

use crate::fairshare::explain::Explanation;
use crate::fairshare::{Detail, Shares};
use crate::model::{Packed, Table, Timestamp, Zone};
use crate::site::Role;
use crate::store::select::Selection;

/// A request names no file: clients open what they name, and send the contents.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    About,
    Jobs(Selection),
    Shares { cluster: Option<String>, at: Option<Timestamp>, detail: Detail },
    ExplainShare { cluster: Option<String>, user: Option<String>, account: Option<String> },
    Audit,
}

impl Request {
    pub fn needs(&self) -> Role {
        match self {
            Self::About | Self::Jobs(_) | Self::Shares { .. } | Self::ExplainShare { .. } => Role::User,
            Self::Audit => Role::Staff,
        }
    }
}

/// What a command needs before it can read its own arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub zone: Zone,
    pub now: Timestamp,
    pub user: String,
    pub uid: u32,
    /// The first is the default.
    pub clusters: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    About(About),
    /// A long table comes as several with the same columns.
    Table(Table),
    /// Something for the person to read that is not the result itself.
    Note(String),
    Jobs(Packed),
    Shares(Shares),
    Explanation(Explanation),
}

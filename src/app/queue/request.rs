//! What can be asked of the queue, and what comes back.

use serde::{Deserialize, Serialize};

use crate::model::{JobId, JobNumber, State, Timestamp, Zone};
use crate::runner::messages::Payload;
use crate::scheduler::forecast::Forecast;
use crate::scheduler::job::Reach;
use crate::scheduler::machine::{Closures, Reservation};
use crate::scheduler::status::{JobView, NodeView};
use crate::scheduler::{Control, Denial, Job, Refusal, Spec};
use crate::site::scheduling::Signal;
use crate::site::{Cluster, Power, Role};

/// A job must match every list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub ids: Vec<JobId>,
    pub users: Vec<String>,
    /// The caller's own.
    pub mine: bool,
    pub names: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub states: Vec<State>,
    pub nodes: Vec<String>,
}

impl Filter {
    pub fn id(id: JobId) -> Self {
        Self { ids: vec![id], ..Self::default() }
    }

    /// By everything but the ids.
    pub fn matches(&self, job: &Job) -> bool {
        let among = |list: &[String], name: &str| list.is_empty() || list.iter().any(|item| item == name);
        let spec = &job.spec;
        among(&self.users, &spec.user)
            && among(&self.names, &spec.name)
            && among(&self.accounts, &spec.account)
            && among(&self.qos, &spec.qos)
            && job.partition().split(',').any(|partition| among(&self.partitions, partition))
            && (self.states.is_empty() || self.states.contains(&job.state()))
            && (self.nodes.is_empty()
                || job.run.iter().flat_map(|run| run.shares.iter()).any(|share| among(&self.nodes, &share.node)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Control(Control),
    Signal(Signal, Reach),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeChange {
    Drain { reason: String },
    Down { reason: String },
    Resume,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueueRequest {
    /// Whom the spec names as its owner is ignored. Without a payload, the job is interactive.
    Submit {
        spec: Box<Spec>,
        payload: Option<Box<Payload>>,
        submit_line: String,
    },
    Test(Box<Spec>),
    List {
        filter: Filter,
        factors: bool,
    },
    Act {
        filter: Filter,
        action: Action,
    },
    Why(JobId),
    /// On a Slurm cluster: the caller has changed their jobs.
    Touched {
        is_yet_to_happen: bool,
    },
    /// On a Slurm cluster: what a job that is being submitted could ask for instead.
    Hint(Box<Spec>),
    Cluster,
    /// The accounts that a user may submit under.
    Accounts(String),
    Nodes {
        list: String,
        change: NodeChange,
    },
    Reserve {
        name: String,
        reservation: Option<Reservation>,
    },
}

impl QueueRequest {
    pub fn needs(&self) -> (Role, Power) {
        match self {
            Self::List { .. } | Self::Why(_) | Self::Cluster | Self::Accounts(_) => (Role::User, Power::Read),
            Self::Nodes { .. } | Self::Reserve { .. } => (Role::Staff, Power::Change),
            Self::Act { action: Action::Control(Control::Cancel | Control::Hold(_)), .. } => {
                (Role::User, Power::Change)
            }
            // Releasing, requeueing or changing a job can start it too.
            Self::Submit { .. } | Self::Test(_) | Self::Touched { .. } | Self::Hint(_) | Self::Act { .. } => {
                (Role::User, Power::Login)
            }
        }
    }
}

/// The service's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub zone: Zone,
    pub now: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterView {
    pub moment: Moment,
    pub settings: Cluster,
    pub nodes: Vec<NodeView>,
    pub closures: Closures,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum QueueReply {
    Submitted {
        number: JobNumber,
        cluster: String,
        hint: Option<String>,
    },
    Refused(Refusal),
    Forecast {
        number: JobNumber,
        zone: Zone,
        forecast: Option<Forecast>,
    },
    /// A long list comes as several.
    Jobs(Moment, Vec<JobView>),
    Denied(JobId, Denial),
    Cluster(Box<ClusterView>),
    Accounts(Vec<String>),
}

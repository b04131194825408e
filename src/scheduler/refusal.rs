//! Why a job is not taken: in Slurm's words, and with what would fit.

use serde::{Deserialize, Serialize};

use super::limits::{Rule, Scope};

pub(super) const AGAINST_POLICY: &str =
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The line that Slurm prints first, where it has one.
    pub detail: Option<String>,
    /// Slurm's words.
    pub problem: String,
    /// The limit that the job breaks, and what would fit.
    pub help: String,
}

impl Refusal {
    pub fn new(problem: &str, help: impl Into<String>) -> Self {
        Self { detail: None, problem: problem.to_owned(), help: help.into() }
    }

    pub(super) fn unknown_node() -> Self {
        Self::new("Invalid node name specified", "`sinfo -N` lists the nodes")
    }

    pub(super) fn after(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub(super) fn against(rule: &Rule, asked: i64) -> Self {
        let help = match rule.scope {
            Scope::Submitted(_) => format!("{}, and this would make {asked}; submit fewer, or wait", rule.words()),
            _ => {
                let (asked, bound) = (rule.measure.words(asked), rule.measure.words(rule.bound));
                format!("{}, and this job asks for {asked}; {bound} would fit", rule.words())
            }
        };
        Self::new(AGAINST_POLICY, help).after(&rule.reason)
    }
}

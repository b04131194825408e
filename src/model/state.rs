//! Job states. Records keep the name as text, so that a state from a newer Slurm survives.

use serde::{Deserialize, Serialize};

/// How far a run had got when it was observed. A later phase outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Pending,
    Running,
    /// The row has neither a state nor times. Most such rows are of finished jobs.
    Unknown,
    Finished,
}

macro_rules! states {
    ($($variant:ident $name:literal $code:literal $phase:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum State { $($variant),* }

        impl State {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str { match self { $(Self::$variant => $name),* } }

            pub fn code(self) -> &'static str { match self { $(Self::$variant => $code),* } }

            pub fn phase(self) -> Phase { match self { $(Self::$variant => Phase::$phase),* } }

            pub fn named(name: &str) -> Option<Self> { match name { $($name => Some(Self::$variant),)* _ => None } }
        }
    };
}

states! {
    Pending "PENDING" "PD" Pending,
    Running "RUNNING" "R" Running,
    Suspended "SUSPENDED" "S" Running,
    Completing "COMPLETING" "CG" Running,
    Configuring "CONFIGURING" "CF" Running,
    Completed "COMPLETED" "CD" Finished,
    Cancelled "CANCELLED" "CA" Finished,
    Failed "FAILED" "F" Finished,
    Timeout "TIMEOUT" "TO" Finished,
    NodeFail "NODE_FAIL" "NF" Finished,
    Preempted "PREEMPTED" "PR" Finished,
    BootFail "BOOT_FAIL" "BF" Finished,
    Deadline "DEADLINE" "DL" Finished,
    OutOfMemory "OUT_OF_MEMORY" "OOM" Finished,
    Requeued "REQUEUED" "RQ" Finished,
    Resizing "RESIZING" "RS" Finished,
    Revoked "REVOKED" "RV" Finished,
}

impl State {
    /// A name or short code in any case, as `--state` takes it.
    pub fn typed(text: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|state| text.eq_ignore_ascii_case(state.name()) || text.eq_ignore_ascii_case(state.code()))
    }
}

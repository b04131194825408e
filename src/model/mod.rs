//! The vocabulary that every other module shares. Nothing here does I/O.

pub mod clock;
pub mod error;
pub mod field;
pub mod hostlist;
pub mod job_id;
pub mod jobstats;
pub mod json_paths;
pub mod money;
pub mod record;
pub mod run;
pub mod sacct_column;
pub mod samples;
pub mod state;
pub mod table;
pub mod tally;
pub mod time;
pub mod time_spec;
pub mod tres;
pub mod units;
pub mod weights;

pub use error::{Error, Result};
pub use field::{Field, FieldSet, Kind};
pub use job_id::{JobId, JobNumber, Member, TaskSet};
pub use money::Money;
pub use record::{Packed, Record, Value};
pub use run::Run;
pub use state::{Phase, State};
pub use table::{Cell, Table};
pub use tally::{Summary, Tally};
pub use time::{Period, Timestamp, Zone};
pub use tres::Tres;
pub use units::{Bytes, Seconds};

/// Implements serde for a type through its `Display` and `FromStr`, so that settings read as people write them.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

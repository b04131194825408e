//! Where Slurm's JSON keeps each stored field. The importer and our own `sacct --json` both read these tables.

use super::Field::{self, *};

pub const NUMBERS: [(&str, Field); 13] = [
    ("time/submission", Submit),
    ("time/eligible", Eligible),
    ("time/start", Start),
    ("time/end", End),
    ("time/elapsed", Elapsed),
    ("time/suspended", Suspended),
    ("allocation_nodes", AllocNodes),
    ("association/id", AssocId),
    ("priority", Priority),
    ("required/CPUs", ReqCpus),
    ("restart_cnt", Restarts),
    ("segment_size", SegmentSize),
    ("wckey/id", WckeyId),
];

pub const TEXTS: [(&str, Field); 26] = [
    ("name", JobName),
    ("user", User),
    ("group", Group),
    ("partition", Partition),
    ("qos", Qos),
    ("qosreq", QosReq),
    ("nodes", NodeList),
    ("state/reason", Reason),
    ("comment/job", Comment),
    ("comment/administrator", AdminComment),
    ("comment/system", SystemComment),
    ("constraints", Constraints),
    ("container", Container),
    ("extra", Extra),
    ("failed_node", FailedNode),
    ("licenses", Licenses),
    ("block", BlockId),
    ("mcs/label", McsLabel),
    ("reservation/name", Reservation),
    ("reservation/requested", ReqReservation),
    ("wckey/wckey", Wckey),
    ("working_directory", WorkDir),
    ("submit_line", SubmitLine),
    ("stdin", StdIn),
    ("stdout", StdOut),
    ("stderr", StdErr),
];

pub const STEP_NUMBERS: [(&str, Field); 7] = [
    ("time/start", Start),
    ("time/end", End),
    ("time/elapsed", Elapsed),
    ("time/suspended", Suspended),
    ("nodes/count", NodeCount),
    ("tasks/count", Tasks),
    ("statistics/energy/consumed", Energy),
];

pub const STEP_TEXTS: [(&str, Field); 3] =
    [("step/name", JobName), ("nodes/range", NodeList), ("task/distribution", Layout)];

/// A step's usage lists: the amounts, and for the extremes, the nodes and tasks that had them.
pub const USAGE_LISTS: [(&str, Field, Option<[Field; 2]>); 8] = [
    ("tres/requested/max", UsageInMax, Some([UsageInMaxNode, UsageInMaxTask])),
    ("tres/requested/min", UsageInMin, Some([UsageInMinNode, UsageInMinTask])),
    ("tres/requested/average", UsageInAve, None),
    ("tres/requested/total", UsageInTot, None),
    ("tres/consumed/max", UsageOutMax, Some([UsageOutMaxNode, UsageOutMaxTask])),
    ("tres/consumed/min", UsageOutMin, Some([UsageOutMinNode, UsageOutMinTask])),
    ("tres/consumed/average", UsageOutAve, None),
    ("tres/consumed/total", UsageOutTot, None),
];

/// Each flag in JSON and in sacct's text.
pub const FLAGS: [(&str, &str); 4] = [
    ("STARTED_ON_SUBMIT", "SchedSubmit"),
    ("STARTED_ON_SCHEDULE", "SchedMain"),
    ("STARTED_ON_BACKFILL", "SchedBackfill"),
    ("START_RECEIVED", "StartReceived"),
];

//! What a dump with few columns cannot answer, and how to get the rest.

use crate::model::{Field, FieldSet};

/// Works on Slurm 15.08 and later. The one column of free text is last.
pub const EXPORT_COMMAND: &str = "SLURM_TIME_FORMAT=%s sacct -a -D -P --noconvert -S 2000-01-01 -E now -o JobID,JobIDRaw,Cluster,User,UID,Group,Account,\
Partition,QOS,State,ExitCode,Submit,Eligible,Start,End,Elapsed,Suspended,Timelimit,Priority,NNodes,NCPUS,NTasks,NodeList,ReqCPUS,ReqMem,ReqTRES,\
AllocTRES,TotalCPU,UserCPU,SystemCPU,MaxRSS,AveRSS,JobName";

/// Each question, with the column to name and the fields of which any would answer it.
const NEEDS: [(&str, &str, &[Field]); 10] = [
    ("CPU-hours and fair-share", "NCPUS", &[Field::AllocCpus, Field::AllocTres, Field::CpuTime, Field::ReqCpus]),
    ("how long jobs ran", "Elapsed", &[Field::Elapsed, Field::End, Field::CpuTime]),
    ("usage by period, and fair-share", "Start", &[Field::Start, Field::End]),
    ("usage by user", "User", &[Field::User]),
    ("usage by account", "Account", &[Field::Account]),
    ("waits", "Submit", &[Field::Submit, Field::Eligible]),
    ("GPU-hours", "AllocTRES", &[Field::AllocTres, Field::AllocGres, Field::ReqGres, Field::ReqTres]),
    ("CPU efficiency", "TotalCPU", &[Field::TotalCpu, Field::UserCpu]),
    ("memory used", "MaxRSS", &[Field::MaxRss, Field::UsageInTot]),
    (
        "memory asked for",
        "ReqMem",
        &[Field::ReqMem, Field::ReqMemPerCpu, Field::ReqMemPerNode, Field::ReqTres, Field::AllocTres],
    ),
];

/// The questions that these fields leave open, each with the column that is missing.
pub fn unanswered(fields: FieldSet) -> Vec<String> {
    let open = NEEDS.iter().filter(|(_, _, any)| !any.iter().any(|field| fields.contains(*field)));
    open.map(|(question, column, _)| format!("{question} (no {column})")).collect()
}

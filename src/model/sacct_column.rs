//! sacct's columns: how each spells a stored field. The importer and our own `sacct` both read this table.

use super::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    JobId,
    RawId,
    State,
    ExitCode,
    Time,
    Number,
    Duration,
    CpuTime,
    PlannedCpu,
    PlannedCpuRaw,
    Limit,
    LimitMinutes,
    Size,
    /// Disk traffic, which Slurm shows in MiB with two decimals.
    Transferred,
    Energy,
    ReqMem,
    Tres,
    TresUsage,
    /// A name, which holds no delimiter.
    Word,
    /// Names with commas between them.
    List,
    /// Slurm's own words, with spaces and commas.
    Phrase,
    Path,
    /// Whatever a user typed, delimiters and line breaks included.
    FreeText,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Column {
    pub name: &'static str,
    /// Negative for left alignment.
    pub width: i32,
    pub field: Field,
    pub form: Form,
    /// Its names in older versions of Slurm, and in exports that were saved again.
    pub aliases: &'static [&'static str],
}

macro_rules! columns {
    ($($name:ident $width:literal $field:ident $form:ident $($alias:literal)*,)*) => {
        &[$(Column { name: stringify!($name), width: $width, field: Field::$field, form: Form::$form, aliases: &[$($alias),*] }),*]
    };
}

/// In the order of `sacct --helpformat`, which is also the order in which abbreviations match.
pub const CURRENT: &[Column] = columns! {
    Account 10 Account Word,
    AdminComment 15 AdminComment FreeText,
    AllocCPUS 10 AllocCpus Number,
    AllocNodes 10 AllocNodes Number,
    AllocTRES 10 AllocTres Tres,
    AssocID 7 AssocId Number,
    AveCPU 10 AveCpu Duration,
    AveCPUFreq 10 AveCpuFreq Word,
    AveDiskRead 14 AveDiskRead Transferred,
    AveDiskWrite 14 AveDiskWrite Transferred,
    AvePages 10 AvePages Size,
    AveRSS 10 AveRss Size,
    AveVMSize 10 AveVmSize Size "AveVSize",
    BlockID 16 BlockId Word,
    Cluster 10 Cluster Word,
    Comment 14 Comment FreeText,
    Constraints 19 Constraints FreeText,
    ConsumedEnergy 14 Energy Energy,
    ConsumedEnergyRaw 17 Energy Number,
    Container 19 Container Word,
    CPUTime 10 CpuTime Duration,
    CPUTimeRAW 10 CpuTime Number,
    DBIndex -10 DbIndex Word,
    DerivedExitCode 15 DerivedExitCode ExitCode,
    Elapsed 10 Elapsed Duration,
    ElapsedRaw 10 Elapsed Number "run_time",
    Eligible 19 Eligible Time,
    End 19 End Time "end_time",
    ExitCode 8 ExitCode ExitCode,
    Extra 19 Extra FreeText,
    FailedNode 10 FailedNode Word,
    Flags 19 Flags List,
    GID 6 Gid Number,
    Group 9 Group Word,
    JobID -12 JobNumber JobId "job_id",
    JobIDRaw -12 RawId RawId,
    JobName 10 JobName FreeText "Name",
    Layout 9 Layout Word,
    Licenses 10 Licenses List,
    MaxDiskRead 12 MaxDiskRead Transferred,
    MaxDiskReadNode 15 MaxDiskReadNode Word,
    MaxDiskReadTask 15 MaxDiskReadTask Number,
    MaxDiskWrite 12 MaxDiskWrite Transferred,
    MaxDiskWriteNode 16 MaxDiskWriteNode Word,
    MaxDiskWriteTask 16 MaxDiskWriteTask Number,
    MaxPages 8 MaxPages Size,
    MaxPagesNode 12 MaxPagesNode Word,
    MaxPagesTask 14 MaxPagesTask Number,
    MaxRSS 10 MaxRss Size,
    MaxRSSNode 10 MaxRssNode Word,
    MaxRSSTask 10 MaxRssTask Number,
    MaxVMSize 10 MaxVmSize Size "MaxVSize",
    MaxVMSizeNode 14 MaxVmSizeNode Word "MaxVSizeNode",
    MaxVMSizeTask 14 MaxVmSizeTask Number "MaxVSizeTask",
    McsLabel 12 McsLabel Word,
    MinCPU 10 MinCpu Duration,
    MinCPUNode 10 MinCpuNode Word,
    MinCPUTask 10 MinCpuTask Number,
    NCPUS 10 AllocCpus Number,
    NNodes 8 NodeCount Number,
    NodeList 15 NodeList List,
    NTasks 8 Tasks Number,
    OriginalSLUID 14 OriginalSluid Word,
    Partition 10 Partition List,
    Planned 10 Planned Duration "Reserved",
    PlannedCPU 10 Planned PlannedCpu "ResvCPU",
    PlannedCPURAW 10 Planned PlannedCpuRaw "ResvCPURAW",
    Priority 10 Priority Number,
    QOS 10 Qos Word,
    QOSRAW 6 QosRaw Number,
    QOSREQ 10 QosReq List,
    Reason 22 Reason Phrase,
    ReqCPUFreq 10 ReqCpuFreqMax Word,
    ReqCPUFreqGov 13 ReqCpuFreqGov Word,
    ReqCPUFreqMax 13 ReqCpuFreqMax Word,
    ReqCPUFreqMin 13 ReqCpuFreqMin Word,
    ReqCPUS 8 ReqCpus Number "processors_req",
    ReqMem 10 ReqMem ReqMem "mem_req",
    ReqNodes 8 ReqNodes Number "nodes_req",
    ReqReservation 20 ReqReservation List,
    ReqTRES 10 ReqTres Tres,
    Reservation 20 Reservation Word,
    ReservationId 8 ReservationId Word,
    Restarts 8 Restarts Number,
    SegmentSize 11 SegmentSize Number,
    SLUID 14 Sluid Word,
    Start 19 Start Time "start_time",
    State 10 State State,
    StdErr 20 StdErr Path,
    StdIn 20 StdIn Path,
    StdOut 20 StdOut Path,
    Submit 19 Submit Time "submit_time",
    SubmitLine 20 SubmitLine FreeText,
    Suspended 10 Suspended Duration,
    SystemComment 15 SystemComment FreeText,
    SystemCPU 10 SystemCpu CpuTime,
    Timelimit 10 TimeLimit Limit,
    TimelimitRaw 10 TimeLimit LimitMinutes,
    TotalCPU 10 TotalCpu CpuTime,
    TRESUsageInAve 14 UsageInAve TresUsage,
    TRESUsageInMax 14 UsageInMax TresUsage,
    TRESUsageInMaxNode 18 UsageInMaxNode List,
    TRESUsageInMaxTask 18 UsageInMaxTask List,
    TRESUsageInMin 14 UsageInMin TresUsage,
    TRESUsageInMinNode 18 UsageInMinNode List,
    TRESUsageInMinTask 18 UsageInMinTask List,
    TRESUsageInTot 14 UsageInTot TresUsage,
    TRESUsageOutAve 15 UsageOutAve TresUsage,
    TRESUsageOutMax 15 UsageOutMax TresUsage,
    TRESUsageOutMaxNode 19 UsageOutMaxNode List,
    TRESUsageOutMaxTask 19 UsageOutMaxTask List,
    TRESUsageOutMin 15 UsageOutMin TresUsage,
    TRESUsageOutMinNode 19 UsageOutMinNode List,
    TRESUsageOutMinTask 19 UsageOutMinTask List,
    TRESUsageOutTot 15 UsageOutTot TresUsage,
    UID 6 Uid Number,
    User 9 User Word,
    UserCPU 10 UserCpu CpuTime,
    WCKey 10 Wckey Word,
    WCKeyID 10 WckeyId Number,
    WorkDir 20 WorkDir Path,
};

/// Columns that today's sacct does not list.
pub const FORMER: &[Column] = columns! {
    AllocGRES 12 AllocGres List,
    ReqGRES 12 ReqGres List "gpus_req",
    TimelimitSeconds 10 TimeLimit Number "wallclock_req",
};

pub fn all() -> impl Iterator<Item = &'static Column> {
    CURRENT.iter().chain(FORMER)
}

/// The column that a heading names, ignoring case, spaces and underscores.
pub fn named(heading: &str) -> Option<&'static Column> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !matches!(byte, b' ' | b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    let is_meant = |name: &&str| letters(name).eq(letters(heading));
    all().find(|column| is_meant(&column.name) || column.aliases.iter().any(is_meant))
}

/// The column that `--format` means by a name or its beginning, with the name to print above it.
pub fn abbreviated(typed: &str) -> Option<(&'static Column, &'static str)> {
    let names = || {
        let old = all().flat_map(|column| {
            column
                .aliases
                .iter()
                .filter(|alias| !alias.contains('_') && **alias != "Name")
                .map(move |alias| (column, *alias))
        });
        all().map(|column| (column, column.name)).chain(old)
    };
    let begins = |name: &str| {
        !typed.is_empty() && name.get(..typed.len()).is_some_and(|start| start.eq_ignore_ascii_case(typed))
    };
    names().find(|(_, name)| name.eq_ignore_ascii_case(typed)).or_else(|| names().find(|(_, name)| begins(name)))
}

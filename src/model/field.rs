//! The one table of stored fields. Records, the Parquet schema, the merge and the manual all read it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Count,
    Bytes,
    Seconds,
    Micros,
    Time,
    Text,
}

/// When a field's value becomes final, which decides whether an earlier observation may fill it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settles {
    Always,
    AtStart,
    AtEnd,
    /// Bookkeeping, which is never merged.
    Internal,
    /// A function of the other fields and of the job's steps.
    Derived,
}

macro_rules! fields {
    ($($variant:ident $column:literal $kind:ident $settles:ident $doc:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(u8)]
        pub enum Field { $(#[doc = $doc] #[serde(rename = $column)] $variant),* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in Parquet and SQL. This is part of the store's format.
            pub fn column(self) -> &'static str { match self { $(Self::$variant => $column),* } }

            pub fn from_column(name: &str) -> Option<Self> { match name { $($column => Some(Self::$variant),)* _ => None } }

            #[inline]
            pub const fn kind(self) -> Kind {
                const KINDS: &[Kind] = &[$(Kind::$kind),*];
                KINDS[self as usize]
            }

            pub const fn settles(self) -> Settles { match self { $(Self::$variant => Settles::$settles),* } }

            pub fn doc(self) -> &'static str { match self { $(Self::$variant => $doc),* } }
        }
    };
}

fields! {
    // Identity.
    Cluster "cluster" Text Always "The cluster",
    JobNumber "job_number" Count Always "The number shared by all tasks of an array or components of a heterogeneous job",
    ArrayTask "array_task" Count Always "Index in the array",
    ArrayTasks "array_tasks" Text Always "Indices of a row that stands for several tasks",
    HetOffset "het_offset" Count Always "Component of a heterogeneous job",
    RawId "job_id_raw" Count Always "JobIDRaw",
    Step "step" Text Always "batch, extern, interactive or a number",
    JobName "job_name" Text Always "Name of the job or step",
    User "user_name" Text Always "Who submitted it",
    Uid "uid" Count Always "Their user id",
    Group "group_name" Text Always "Their Unix group",
    Gid "gid" Count Always "Its id",
    Account "account" Text Always "The account charged",
    Partition "partition_name" Text Always "The partition",
    Qos "qos" Text Always "The quality of service",
    State "state" Text Always "The state, without the words `by UID`",
    CancelledBy "cancelled_by" Count Always "User id of whoever cancelled it",
    ExitCode "exit_code" Text AtEnd "status:signal",
    DerivedExitCode "derived_exit_code" Text AtEnd "The worst exit code of its steps",
    Submit "submit_time" Time Always "When it was submitted or requeued",
    Eligible "eligible_time" Time Always "When nothing but resources held it back",
    NeverEligible "never_eligible" Count AtStart "1 where Slurm gave Eligible as Unknown",
    Start "slurm_start_time" Time AtStart "Start, as Slurm reports it",
    End "end_time" Time AtEnd "When it ended",
    Elapsed "slurm_elapsed_seconds" Seconds AtEnd "Elapsed, as Slurm reports it",
    Suspended "suspended_seconds" Seconds AtEnd "Time spent suspended",
    Planned "planned_seconds" Seconds AtStart "Planned (Reserved), as Slurm reports it",
    TimeLimit "slurm_time_limit" Seconds Always "The limit in seconds; -1 is UNLIMITED, -2 is Partition_Limit",
    Priority "priority" Count Always "Priority",
    AllocCpus "slurm_alloc_cpus" Count AtStart "AllocCPUS, which shows the request of a job that never ran",
    NodeCount "node_count" Count AtStart "NNodes",
    AllocNodes "slurm_alloc_nodes" Count AtStart "AllocNodes",
    Tasks "tasks" Count Always "Number of tasks",
    NodeList "node_list" Text AtStart "The nodes, as a host list",
    ReqCpus "req_cpus" Count Always "CPUs asked for",
    ReqNodes "req_nodes" Count Always "Nodes asked for",
    ReqMem "req_mem_total_bytes" Bytes Always "ReqMem, where it was given for the whole job",
    ReqMemPerCpu "req_mem_per_cpu_bytes" Bytes Always "ReqMem, where it was given per CPU",
    ReqMemPerNode "req_mem_per_node_bytes" Bytes Always "ReqMem, where it was given per node",
    ReqTres "req_tres" Text Always "Resources asked for",
    AllocTres "alloc_tres" Text AtStart "Resources held",
    ReqGres "req_gres" Text Always "ReqGRES, before Slurm 20.11",
    AllocGres "alloc_gres" Text AtStart "AllocGRES, before Slurm 20.11",
    CpuTime "slurm_cpu_time_seconds" Seconds AtEnd "CPUTime, kept where CPUs or Elapsed are missing",
    TotalCpu "total_cpu_micros" Micros AtEnd "TotalCPU",
    UserCpu "user_cpu_micros" Micros AtEnd "UserCPU",
    SystemCpu "system_cpu_micros" Micros AtEnd "SystemCPU",
    AveCpu "ave_cpu_seconds" Seconds AtEnd "AveCPU",
    MinCpu "min_cpu_seconds" Seconds AtEnd "MinCPU",
    MinCpuNode "min_cpu_node" Text AtEnd "MinCPUNode",
    MinCpuTask "min_cpu_task" Count AtEnd "MinCPUTask",
    AveRss "ave_rss_bytes" Bytes AtEnd "AveRSS",
    MaxRss "max_rss_bytes" Bytes AtEnd "MaxRSS, of the largest task",
    MaxRssNode "max_rss_node" Text AtEnd "MaxRSSNode",
    MaxRssTask "max_rss_task" Count AtEnd "MaxRSSTask",
    AveVmSize "ave_vm_size_bytes" Bytes AtEnd "AveVMSize",
    MaxVmSize "max_vm_size_bytes" Bytes AtEnd "MaxVMSize, of the largest task",
    MaxVmSizeNode "max_vm_size_node" Text AtEnd "MaxVMSizeNode",
    MaxVmSizeTask "max_vm_size_task" Count AtEnd "MaxVMSizeTask",
    AvePages "ave_pages" Count AtEnd "AvePages",
    MaxPages "max_pages" Count AtEnd "MaxPages, of the largest task",
    MaxPagesNode "max_pages_node" Text AtEnd "MaxPagesNode",
    MaxPagesTask "max_pages_task" Count AtEnd "MaxPagesTask",
    AveDiskRead "ave_disk_read_bytes" Bytes AtEnd "AveDiskRead",
    MaxDiskRead "max_disk_read_bytes" Bytes AtEnd "MaxDiskRead, of the largest task",
    MaxDiskReadNode "max_disk_read_node" Text AtEnd "MaxDiskReadNode",
    MaxDiskReadTask "max_disk_read_task" Count AtEnd "MaxDiskReadTask",
    AveDiskWrite "ave_disk_write_bytes" Bytes AtEnd "AveDiskWrite",
    MaxDiskWrite "max_disk_write_bytes" Bytes AtEnd "MaxDiskWrite, of the largest task",
    MaxDiskWriteNode "max_disk_write_node" Text AtEnd "MaxDiskWriteNode",
    MaxDiskWriteTask "max_disk_write_task" Count AtEnd "MaxDiskWriteTask",
    UsageInAve "tres_usage_in_ave" Text AtEnd "TRESUsageInAve",
    UsageInMax "tres_usage_in_max" Text AtEnd "TRESUsageInMax",
    UsageInMaxNode "tres_usage_in_max_node" Text AtEnd "TRESUsageInMaxNode",
    UsageInMaxTask "tres_usage_in_max_task" Text AtEnd "TRESUsageInMaxTask",
    UsageInMin "tres_usage_in_min" Text AtEnd "TRESUsageInMin",
    UsageInMinNode "tres_usage_in_min_node" Text AtEnd "TRESUsageInMinNode",
    UsageInMinTask "tres_usage_in_min_task" Text AtEnd "TRESUsageInMinTask",
    UsageInTot "tres_usage_in_tot" Text AtEnd "TRESUsageInTot",
    UsageOutAve "tres_usage_out_ave" Text AtEnd "TRESUsageOutAve",
    UsageOutMax "tres_usage_out_max" Text AtEnd "TRESUsageOutMax",
    UsageOutMaxNode "tres_usage_out_max_node" Text AtEnd "TRESUsageOutMaxNode",
    UsageOutMaxTask "tres_usage_out_max_task" Text AtEnd "TRESUsageOutMaxTask",
    UsageOutMin "tres_usage_out_min" Text AtEnd "TRESUsageOutMin",
    UsageOutMinNode "tres_usage_out_min_node" Text AtEnd "TRESUsageOutMinNode",
    UsageOutMinTask "tres_usage_out_min_task" Text AtEnd "TRESUsageOutMinTask",
    UsageOutTot "tres_usage_out_tot" Text AtEnd "TRESUsageOutTot",
    Energy "energy_joules" Count AtEnd "ConsumedEnergyRaw",
    AveCpuFreq "ave_cpu_freq" Text Always "AveCPUFreq",
    ReqCpuFreqMin "req_cpu_freq_min" Text Always "ReqCPUFreqMin",
    ReqCpuFreqMax "req_cpu_freq_max" Text Always "ReqCPUFreqMax",
    ReqCpuFreqGov "req_cpu_freq_gov" Text Always "ReqCPUFreqGov",
    Layout "layout" Text Always "Layout",
    Flags "flags" Text Always "Flags",
    Reason "reason" Text Always "Reason",
    Comment "comment" Text Always "Comment",
    AdminComment "admin_comment" Text Always "AdminComment",
    SystemComment "system_comment" Text Always "SystemComment",
    Constraints "constraints" Text Always "Constraints",
    Container "container" Text Always "Container",
    Extra "extra" Text Always "Extra",
    FailedNode "failed_node" Text Always "FailedNode",
    Licenses "licenses" Text Always "Licenses",
    McsLabel "mcs_label" Text Always "McsLabel",
    Reservation "reservation" Text Always "Reservation",
    ReservationId "reservation_id" Text Always "ReservationId",
    ReqReservation "req_reservation" Text Always "ReqReservation",
    WorkDir "work_dir" Text Always "WorkDir",
    SubmitLine "submit_line" Text Always "SubmitLine",
    StdIn "std_in" Text Always "StdIn",
    StdOut "std_out" Text Always "StdOut",
    StdErr "std_err" Text Always "StdErr",
    QosReq "qos_req" Text Always "QOSREQ",
    BlockId "block_id" Text Always "BlockID",
    Wckey "wckey" Text Always "WCKey",
    Sluid "sluid" Text Always "SLUID",
    OriginalSluid "original_sluid" Text Always "OriginalSLUID",
    DbIndex "db_index" Text Always "DBIndex",
    QosRaw "qos_raw" Count Always "QOSRAW",
    AssocId "assoc_id" Count Always "AssocID",
    WckeyId "wckey_id" Count Always "WCKeyID",
    Restarts "restarts" Count Always "Restarts",
    SegmentSize "segment_size" Count Always "SegmentSize",
    Other "other_fields" Text Always "Columns that this version does not know, as a JSON object",
    // Where the values came from.
    Sibling "sibling" Count Always "Tells apart the tasks of an array in an export that has lost their indices",
    HourGuessed "hour_guessed" Count Always "1 where a dump's times fell in the hour that the clocks repeat, and fit both",
    IdKnown "id_known" Count Always "1 unless only JobIDRaw was given, which hides array membership",
    Source "source" Count Internal "The kind of source; see `record::Source`",
    Ranks "ranks" Text Internal "Rank of the row, and of each field that came from a lesser observation",
    Import "import" Count Internal "The import that last changed the row",
    Origin "origin" Text Internal "File and line of a row without times, until it is matched",
    FirstStep "first_step" Count Internal "Row of its first step in the steps file",
    StepCount "step_count" Count Internal "How many steps follow",
    // Worked out whenever the row is written.
    JobId "job_id" Text Derived "The id as sacct prints it",
    RunStart "start_time" Time Derived "When it began to hold these resources; null if it never ran",
    RunEnd "held_until" Time Derived "When it gave them up, or was last seen running",
    RunSeconds "elapsed_seconds" Seconds Derived "How long it held them, less suspension; 0 if it never ran",
    OverBy "over_by" Time Derived "For a run that was never seen to end, when the next run of its id was submitted",
    Continues "continues" Count Derived "1 for the rest of a run that `sacct --truncate` cut in two",
    Cpus "alloc_cpus" Count Derived "CPUs held, as Slurm counts them; 0 if it never ran",
    Nodes "alloc_nodes" Count Derived "Nodes held",
    Gpus "alloc_gpus" Count Derived "GPUs held",
    GpuModels "gpu_models" Text Derived "GPUs by model, such as `a100=1,v100=2`",
    AllocMem "alloc_mem_bytes" Bytes Derived "Memory held",
    WantedMem "req_mem_bytes" Bytes Derived "Memory asked for, for the whole job",
    PeakMem "peak_mem_bytes" Bytes Derived "Memory of the hungriest step, over all its tasks",
    CpuUsed "cpu_used_micros" Micros Derived "CPU time used",
    MostTasks "most_tasks" Count Derived "The tasks of its largest step, if that had several",
    NeededMem "needed_mem_bytes" Bytes Derived "Where it is above the peak: the nodes times the most that steps may have used on one at once",
    GpuBusy "gpu_busy_permille" Count Derived "How busy its cards were, by Jobstats (the mean) or gres/gpuutil (the peak)",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "Vec<Field>", into = "Vec<Field>")]
pub struct FieldSet([u64; 3]);

impl FieldSet {
    pub const ALL: Self = Self::of(Field::ALL);
    pub const DERIVED: Self = Self::settling(Settles::Derived);
    /// What sources say, as opposed to what we work out or note down.
    pub const OBSERVED: Self = Self::ALL.without(Self::DERIVED).without(Self::settling(Settles::Internal));

    pub const TEXT: Self = {
        let (mut set, mut index) = (Self([0; 3]), 0);
        while index < Field::ALL.len() {
            if matches!(Field::ALL[index].kind(), Kind::Text) {
                set.insert(Field::ALL[index]);
            }
            index += 1;
        }
        set
    };

    pub const fn of(fields: &[Field]) -> Self {
        let (mut set, mut index) = (Self([0; 3]), 0);
        while index < fields.len() {
            set.insert(fields[index]);
            index += 1;
        }
        set
    }

    const fn settling(wanted: Settles) -> Self {
        let (mut set, mut index) = (Self([0; 3]), 0);
        while index < Field::ALL.len() {
            if Field::ALL[index].settles() as u8 == wanted as u8 {
                set.insert(Field::ALL[index]);
            }
            index += 1;
        }
        set
    }

    #[inline]
    pub const fn insert(&mut self, field: Field) {
        self.0[field as usize / 64] |= 1 << (field as usize % 64);
    }

    #[inline]
    pub fn remove(&mut self, field: Field) {
        self.0[field as usize / 64] &= !(1 << (field as usize % 64));
    }

    #[inline]
    pub fn contains(self, field: Field) -> bool {
        self.0[field as usize / 64] >> (field as usize % 64) & 1 == 1
    }

    pub const fn with(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1], self.0[2] | other.0[2]])
    }

    pub const fn without(self, other: Self) -> Self {
        Self([self.0[0] & !other.0[0], self.0[1] & !other.0[1], self.0[2] & !other.0[2]])
    }

    pub const fn only(self, other: Self) -> Self {
        self.without(self.without(other))
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Field> {
        let (mut word, mut bits) = (0, self.0[0]);
        std::iter::from_fn(move || {
            while bits == 0 {
                word += 1;
                bits = *self.0.get(word)?;
            }
            let index = word * 64 + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            Field::ALL.get(index).copied()
        })
    }
}

impl From<Vec<Field>> for FieldSet {
    fn from(fields: Vec<Field>) -> Self {
        Self::of(&fields)
    }
}

impl From<FieldSet> for Vec<Field> {
    fn from(set: FieldSet) -> Self {
        set.iter().collect()
    }
}

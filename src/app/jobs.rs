//! Searching for jobs, and everything about one.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{App, Reply, Sink};
use crate::db::Connection;
use crate::efficiency::case::Examiner;
use crate::efficiency::detail::{self, Detail};
use crate::efficiency::family;
use crate::model::{Cell, Error, Field, FieldSet, JobId, Period, Phase, Record, Result, State, Table};
use crate::row;
use crate::site::{Caller, Scope};
use crate::store::Snapshot;
use crate::store::filter::Test;
use crate::store::select::{Selection, is_shown};
use crate::telemetry::matching::Holding;
use crate::usage::waits;

const COLUMNS: &str = "job_id name user account partition state submitted wait_seconds elapsed_seconds cpus gpus \
    memory_bytes cpu_efficiency mem_efficiency gpu_efficiency";

#[derive(Debug, Serialize, Deserialize)]
pub struct JobSearch {
    pub period: Period,
    pub user: Option<String>,
    pub account: Option<String>,
    pub state: Option<State>,
    /// A job's number, or a part of its name.
    pub text: Option<String>,
}

impl JobSearch {
    fn selection(self, cluster: &str, fields: FieldSet) -> Selection {
        let Self { period, user, account, state, text } = self;
        let id = text.as_deref().and_then(JobId::parse_with_step).map(|(id, _)| id);
        let one_of = |field, word: Option<String>| word.map(|word| Test::OneOf(vec![field], vec![word]));
        let tests = [
            one_of(Field::User, user),
            one_of(Field::Account, account),
            one_of(Field::State, state.map(|state| state.name().to_owned())),
            text.filter(|_| id.is_none()).map(|text| Test::Contains(Field::JobName, vec![text])),
        ];
        let all = Selection::of(vec![cluster.to_owned()], period, fields);
        let some = Selection { tests: tests.into_iter().flatten().collect(), ..all };
        match id {
            Some(id) => some.of_job(id),
            None => some,
        }
    }
}

impl App {
    /// In parts, in order of submission.
    pub(super) fn search_jobs(
        &self,
        db: &Connection,
        caller: &Caller,
        cluster: Option<&str>,
        search: JobSearch,
        reply: Sink<'_>,
    ) -> Result<()> {
        use Field::*;
        let (cluster, zone) = (self.cluster(db, cluster)?, self.site.settings.timezone);
        let examiner = Examiner::new(&cluster, zone, self.clock.now());
        let fields =
            examiner.fields().with(waits::FIELDS).with(FieldSet::of(&[JobId, JobName, User, Account, ReqCpus]));
        let row = |job: &Record| {
            let case = examiner.case(job, None).unwrap_or_default();
            let names = [JobId, JobName, User, Account, Partition, State].map(|field| Cell::from(job.text(field)));
            let figures = row![
                job.time(Submit).map(|time| zone.format(time)),
                waits::wait_of(job).map(|wait| wait.0),
                case.seconds.0,
                case.asked.cpus.or(job.number(ReqCpus)),
                job.number(Gpus),
                job.number(AllocMem),
                case.cpu_efficiency(),
                case.memory_efficiency(),
                case.gpu_busy
            ];
            names.into_iter().chain(figures).collect()
        };
        let own = Snapshot::open(&self.site, db, self.scope(db, caller)?)?;
        search.selection(&cluster.name, fields).run(&own, |jobs| {
            let unpacked = |job: &mut Record, index| {
                job.unpack(jobs.row(index));
                row(job)
            };
            let rows = (0..jobs.len()).into_par_iter().with_min_len(512).map_init(Record::default, unpacked).collect();
            reply(Reply::Table(Table { rows, ..Table::new(COLUMNS.split(' ')) }))
        })
    }

    /// Of an array, a task that is running if any is; of several runs, the last.
    pub(super) fn job_detail(
        &self,
        db: &Connection,
        caller: &Caller,
        cluster: Option<&str>,
        id: &JobId,
    ) -> Result<Detail> {
        let (cluster, now) = (self.cluster(db, cluster)?, self.clock.now());
        let shown = {
            use Field::*;
            FieldSet::of(&[Cluster, JobId, Account, Qos, Submit, Eligible, ExitCode, WorkDir, AllocTres, Reason])
        };
        let fields = Examiner::new(&cluster, self.site.settings.timezone, now)
            .fields()
            .with(Holding::FIELDS)
            .with(family::FIELDS)
            .with(shown);
        let selection = Selection::of(vec![cluster.name.clone()], Period::ALWAYS, fields).of_job(id.clone());
        let mut found = None::<Record>;
        selection.run(&Snapshot::open(&self.site, db, self.scope(db, caller)?)?, |rows| {
            let rank = |job: &Record| {
                (
                    job.number(Field::RawId) == Some(id.number.0) && job.job_number() != id.number,
                    job.phase() == Phase::Running,
                    job.has(Field::RunStart),
                )
            };
            found = found.take().into_iter().chain(rows.records().filter(is_shown)).max_by_key(rank);
            Ok(())
        })?;
        let job = found.ok_or_else(|| {
            Error::missing(format!("there is no job {id} that you may see"), "`sacct` lists your jobs")
        })?;
        detail::of(&Snapshot::open(&self.site, db, Scope::Everything)?, db, &cluster, job, now)
    }
}

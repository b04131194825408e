//! The cluster at this moment: its queue, its nodes and its cards.

use std::collections::{BTreeMap, BTreeSet};

use super::Viewer;
use crate::app::Reply;
use crate::app::queue::{Filter, QueueReply, QueueRequest};
use crate::model::samples::{Origin, Point, Subject};
use crate::model::{
    Cell, Field, FieldSet, Period, Phase, Record, Result, Run, State, Table, Timestamp, hostlist, tres,
};
use crate::row;
use crate::scheduler::status::JobView;
use crate::store::samples::Wanted;

/// A node, or one of its cards.
type Place = (String, Option<i64>);

impl Viewer<'_> {
    fn time(&self, time: Option<Timestamp>) -> Option<String> {
        time.map(|time| self.all.zone().format(time))
    }

    /// `None` where this service does not have the cluster's queue.
    fn ask_queue(&self, request: QueueRequest) -> Result<Option<Vec<QueueReply>>> {
        if self.app.queue.is_err() && self.app.link.is_none()
            || self.app.site.settings.clusters[0].name != self.cluster.name
        {
            return Ok(None);
        }
        let mut replies = Vec::new();
        self.app.handle_queue(self.caller, request, &mut |reply| {
            replies.extend(if let Reply::Queue(reply) = reply { Some(reply) } else { None });
            Ok(())
        })?;
        Ok(Some(replies))
    }

    /// The jobs that the records leave waiting or running. If the queue has answered, only those that it cannot know:
    /// Slurm knows them all, and our own queue none that were imported.
    fn unfinished(&self, has_queue: bool, fields: &[Field], mut visit: impl FnMut(&Record)) -> Result<()> {
        if has_queue && self.app.link.is_some() {
            return Ok(());
        }
        let phase = FieldSet::of(&[Field::State, Field::Start, Field::End]);
        let fields = FieldSet::of(fields).with(Run::PRESUMED_FIELDS).with(phase);
        let slices = self.all.slices(&self.cluster.name, Period::ALWAYS);
        for slice in slices.into_iter().filter(|slice| slice.part.unfinished > 0) {
            slice.each_job(fields, |_, job| match job.phase() {
                _ if has_queue && job.source() == crate::model::record::Source::Live => {}
                Phase::Pending => visit(job),
                Phase::Running if Run::presumed(job, self.now).is_some_and(|run| run.held.end >= self.now) => {
                    visit(job)
                }
                _ => {}
            })?;
        }
        Ok(())
    }

    fn queued_row(&self, view: &JobView) -> Vec<Cell> {
        let (job, spec) = (&view.job, &view.job.spec);
        row![
            job.id().to_string(),
            spec.name.as_str(),
            spec.user.as_str(),
            spec.account.as_str(),
            job.partition(),
            job.state().name(),
            job.is_pending().then(|| view.reason()),
            i64::from(job.priority),
            view.cpus,
            view.tres().get(tres::GPU).unwrap_or(0),
            self.time(view.start())
        ]
    }

    pub(super) fn queue(&self, user: Option<String>) -> Result<Table> {
        let states = vec![State::Pending, State::Running, State::Completing];
        let filter = Filter { users: user.iter().cloned().collect(), states, ..Filter::default() };
        let replies = self.ask_queue(QueueRequest::List { filter, factors: false })?;
        let only_own = (self.app.is_private("jobs") && !self.caller.reads_all()).then_some(&self.caller.user);
        let mut table =
            Table::new("job_id name user account partition state reason priority cpus gpus start".split(' '));
        let fields = {
            use Field::*;
            [JobId, JobName, User, Account, Partition, Reason, Priority, Cpus, ReqCpus, Gpus]
        };
        self.unfinished(replies.is_some(), &fields, |job| {
            use Field::*;
            if user.iter().chain(only_own).all(|user| job.text(User) == Some(user)) {
                let cpus = job.number(Cpus).filter(|cpus| *cpus > 0).or(job.number(ReqCpus));
                let names =
                    [JobId, JobName, User, Account, Partition, State, Reason].map(|field| job.text(field).into());
                let figures = row![job.number(Priority), cpus, job.number(Gpus), self.time(job.time(RunStart))];
                table.rows.push(names.into_iter().chain(figures).collect());
            }
        })?;
        for reply in replies.into_iter().flatten() {
            if let QueueReply::Jobs(_, views) = reply {
                table.rows.extend(views.iter().map(|view| self.queued_row(view)));
            }
        }
        Ok(table)
    }

    /// The last sample of each node or card that has had one lately.
    fn latest(&self, subject: Subject) -> Result<BTreeMap<Place, (Origin, Point)>> {
        let period = Period { start: self.now - self.app.site.settings.telemetry.max_gap, end: Timestamp::MAX };
        let tracks =
            self.all.tracks(self.db, Wanted { cluster: &self.cluster.name, subject, period, nodes: None }, |_| true)?;
        let mut lasts: Vec<(Origin, Point)> =
            tracks.into_iter().filter_map(|track| Some((track.origin, *track.points.last()?))).collect();
        lasts.sort_by_key(|(_, point)| point.time);
        Ok(lasts.into_iter().map(|(origin, point)| ((origin.node.clone(), origin.gpu), (origin, point))).collect())
    }

    pub(super) fn nodes(&self) -> Result<Table> {
        let (mut held, mut closed) = (BTreeMap::<String, [f64; 2]>::new(), BTreeSet::new());
        let live = self.ask_queue(QueueRequest::Cluster)?.and_then(|mut replies| replies.pop());
        let has_queue = matches!(live, Some(QueueReply::Cluster(_)));
        if let Some(QueueReply::Cluster(view)) = live {
            held.extend(
                view.nodes.iter().map(|node| (node.name.clone(), [node.busy_cpus as f64, node.busy_gpus as f64])),
            );
            closed.extend(view.closures.drains.into_keys());
        }
        // Records do not say how a job is shared out, so its nodes are taken to hold alike.
        self.unfinished(has_queue, &[Field::NodeList, Field::Cpus, Field::Gpus], |job| {
            let hosts = job.text(Field::NodeList).and_then(hostlist::expand).unwrap_or_default();
            let each =
                [Field::Cpus, Field::Gpus].map(|field| job.number(field).unwrap_or(0) as f64 / hosts.len() as f64);
            for host in hosts {
                held.entry(host).or_default().iter_mut().zip(each).for_each(|(sum, part)| *sum += part);
            }
        })?;
        let samples = self.latest(Subject::Node)?;
        let columns = "node state cpus cpus_held cpus_busy gpus gpus_held memory_bytes memory_used_bytes";
        let mut table = Table::new(columns.split(' '));
        for group in &self.cluster.nodes {
            let [all_cpus, all_gpus] = [group.cpus, group.cards()].map(i64::from);
            for host in group.hosts() {
                let [cpus, gpus] = held.get(&host).copied().unwrap_or_default().map(|held| held.round() as i64);
                let (cpus, gpus) = (cpus.min(all_cpus), gpus.min(all_gpus));
                let filled = ["idle", "mixed", "full"][usize::from(cpus > 0) + usize::from(cpus == all_cpus)];
                let state = if closed.contains(&host) { "closed" } else { filled };
                let point = samples.get(&(host.clone(), None)).map(|(_, point)| *point).unwrap_or_default();
                let (busy, memory) = (point.busy.get(), point.memory_mib.size().map(|size| size.0));
                table.rows.push(row![host, state, all_cpus, cpus, busy, all_gpus, gpus, group.memory.0, memory]);
            }
        }
        Ok(table)
    }

    pub(super) fn gpus(&self) -> Result<Table> {
        let row = |(origin, point): (Origin, Point)| {
            let (busy, memory) =
                (point.busy.get().map(|percent| percent / 100.0), point.memory_mib.size().map(|size| size.0));
            row![origin.node, origin.gpu, origin.label, busy, memory, self.time(Some(point.time))]
        };
        let rows = self.latest(Subject::Gpu)?.into_values().map(row).collect();
        Ok(Table { rows, ..Table::new(["node", "gpu", "model", "utilization", "memory_used_bytes", "time"]) })
    }
}

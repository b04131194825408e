//! The queue's questions, answered from the last picture of Slurm's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::model::{Model, Standing};
use super::picture::Picture;
use super::{Link, locked};
use crate::app::queue::{ClusterView, Filter, Moment, QueueReply, QueueRequest, veil, why};
use crate::app::{App, Reply, Sink};
use crate::efficiency::case::Case;
use crate::model::{Error, JobId, Member, Result, Seconds, TaskSet, hostlist};
use crate::outreach::hints;
use crate::scheduler::forecast::Explanation;
use crate::scheduler::status::{JobView, Wait};
use crate::site::Caller;
use crate::slurm::Slurm;
use crate::slurm::changes::Lever;
use crate::slurm::queue::Queued;

const PAGE: usize = 256;
/// How long `srun` or `salloc` may take to submit.
const SUBMITS_WITHIN: Duration = Duration::from_secs(10);
/// A picture that is older than this many polls, and a minute, is not passed off as the queue.
const TOO_OLD: i64 = 5;

/// A user has changed their jobs since the last picture, or is about to.
pub struct Touch {
    at: Instant,
    until: Instant,
    /// Their jobs as they were asked for since, with when that began.
    seen: Option<(Instant, Arc<Vec<Queued>>)>,
}

impl Touch {
    pub fn outlasts(&self, picture_began: Instant) -> bool {
        self.until >= picture_began
    }
}

fn is_named(id: &JobId, view: &JobView) -> bool {
    let (job, index) = (&view.job, view.job.task.map(|task| task.index));
    match &id.member {
        Member::Whole => job.submission() == id.number || job.number == id.number,
        Member::Task(task) => job.submission() == id.number && index == Some(*task),
        Member::Tasks(tasks) => {
            job.submission() == id.number
                && TaskSet::parse(tasks).zip(index).is_some_and(|(set, index)| set.contains(index))
        }
        Member::Component(offset) => job.number.0 == id.number.0 + offset,
    }
}

impl Link {
    pub(super) fn current(&self, app: &App) -> Result<Arc<Picture>> {
        let (picture, oldest) =
            (locked(&self.picture).clone(), app.clock.now() - app.link_settings()?.poll * TOO_OLD - Seconds::MINUTE);
        picture.filter(|picture| picture.taken >= oldest).ok_or_else(|| {
            Error::Worded("Slurm's queue could not be read lately; the service's log says why".to_owned())
        })
    }

    /// The caller's jobs afresh, if they have changed them since the picture. Staff may have changed anyone's.
    fn own_rows(&self, app: &App, caller: &Caller) -> Result<Option<Arc<Vec<Queued>>>> {
        let began = Instant::now();
        let touched_at = match locked(&self.touched).get(&caller.uid) {
            None => return Ok(None),
            Some(Touch { until, seen: Some((then, rows)), .. })
                if then >= until || then.elapsed() < Duration::from_millis(500) =>
            {
                return Ok(Some(rows.clone()));
            }
            Some(touch) => touch.at,
        };
        if caller.role == crate::site::Role::Staff {
            return self.look(app).map(|_| None);
        }
        let version = self.current(app)?.config.version;
        let rows = Arc::new(Slurm::new(app.link_settings()?).jobs(version, Some(caller.uid))?);
        // They lack whatever the caller has changed meanwhile.
        if let Some(touch) = locked(&self.touched).get_mut(&caller.uid).filter(|touch| touch.at == touched_at) {
            touch.seen = Some((began, rows.clone()));
        }
        Ok(Some(rows))
    }

    /// Visits the jobs that match and that the caller may see, in order of number.
    fn each(
        &self,
        app: &App,
        caller: &Caller,
        filter: &Filter,
        mut visit: impl FnMut(JobView) -> Result<()>,
    ) -> Result<()> {
        let (own, picture, uid) = (self.own_rows(app, caller)?, self.current(app)?, caller.uid.to_string());
        let (is_private, veiled) = (
            app.is_private("jobs") && !caller.reads_all(),
            (!app.sees_all_jobs(caller)).then_some(caller.user.as_str()),
        );
        let may_match = |row: &&Queued| {
            (!is_private || row.user == caller.user)
                && (filter.users.is_empty() || filter.users.contains(&row.user))
                && (filter.ids.is_empty()
                    || filter.ids.iter().any(|id| {
                        [row.number(), row.submission()].contains(&id.number)
                            || matches!(id.member, Member::Component(_))
                    }))
                && (filter.nodes.is_empty()
                    || hostlist::expand(&row.node_list)
                        .is_some_and(|hosts| hosts.iter().any(|host| filter.nodes.contains(host))))
        };
        let others = picture.rows.iter().filter(|row| own.is_none() || row.uid != uid);
        let mut rows: Vec<&Queued> = others.chain(own.iter().flat_map(|rows| rows.iter())).filter(may_match).collect();
        rows.sort_by_key(|row| row.number());
        let rest = Filter { nodes: Vec::new(), ..filter.clone() };
        let views = rows.into_iter().flat_map(|row| picture.views(row));
        views
            .filter(|view| {
                rest.matches(&view.job) && (filter.ids.is_empty() || filter.ids.iter().any(|id| is_named(id, view)))
            })
            .try_for_each(|mut view| {
                veil(&mut view, veiled);
                visit(view)
            })
    }

    fn why(&self, app: &App, caller: &Caller, id: &JobId, moment: Moment) -> Result<Reply> {
        let mut found = None::<JobView>;
        self.each(app, caller, &Filter::id(id.clone()), |view| {
            found = Some(found.take().filter(|first| first.job.is_pending() || !view.job.is_pending()).unwrap_or(view));
            Ok(())
        })?;
        let mut view = found.ok_or_else(|| {
            Error::missing(
                format!("job {id} is not in the queue"),
                format!("`sacct -j {id}` shows a job that has ended"),
            )
        })?;
        let (picture, sql) = (
            self.current(app)?,
            "SELECT why FROM slurm_changes WHERE lever = ? AND over IS NULL AND new = ? AND (target = ?3 OR target LIKE ?3 || '!_%' ESCAPE '!')",
        );
        let put_off = rusqlite::params![
            Lever::StartTime.name(),
            view.job.begin.unwrap_or_default().0.to_string(),
            id.number.to_string()
        ];
        if let Some(words) = crate::db::rows(&app.site.db()?, sql, put_off, |row| row.get(0))?.pop() {
            (view.wait, view.planned_start) = (Wait::Limit { reason: "BeginTime".to_owned(), words }, None);
        }
        let mut model = Model::of(&picture, &picture.cluster, |_| Standing::AsItIs(None));
        model.core.predictor = crate::app::queue::learn_run_times(&app.site, &app.site.db()?, picture.taken)?;
        model.core.step(picture.taken, []);
        let mut explanation = model
            .core
            .explain(&view.job.id())
            .filter(|modelled| modelled.view.job.is_pending() && view.job.is_pending())
            .unwrap_or_default();
        let as_slurm_has_it = |other: &JobView| {
            let place = picture.rows.binary_search_by_key(&other.job.number, Queued::number).ok()?;
            picture.views(&picture.rows[place]).next().filter(|_| !app.is_private("jobs") || caller.reads_all())
        };
        explanation.ahead = explanation.ahead.iter().filter_map(as_slurm_has_it).collect();
        explanation.ahead_count *= usize::from(!app.is_private("jobs") || caller.reads_all());
        view.planned_start = explanation.view.planned_start.or(view.planned_start);
        Ok(Reply::Explanation(why::answer(&Explanation { view, ..explanation }, &picture.config.cluster, moment)))
    }

    pub(in crate::app) fn answer(
        &self,
        app: &App,
        caller: &Caller,
        request: QueueRequest,
        reply: Sink<'_>,
    ) -> Result<()> {
        let moment = Moment { zone: app.site.settings.timezone, now: app.clock.now() };
        match request {
            QueueRequest::List { mut filter, .. } => {
                filter.users.extend(filter.mine.then(|| caller.user.clone()));
                let mut page = Vec::new();
                self.each(app, caller, &filter, |view| {
                    page.push(view);
                    if page.len() < PAGE {
                        Ok(())
                    } else {
                        reply(Reply::Queue(QueueReply::Jobs(moment, std::mem::take(&mut page))))
                    }
                })?;
                reply(Reply::Queue(QueueReply::Jobs(moment, page)))
            }
            QueueRequest::Why(id) => reply(self.why(app, caller, &id, moment)?),
            QueueRequest::Cluster => {
                let picture = self.current(app)?;
                let mut view = ClusterView {
                    moment,
                    settings: picture.cluster.clone(),
                    nodes: picture.nodes.clone(),
                    closures: picture.closures.clone(),
                };
                // sprio must weigh Slurm's factors as Slurm does.
                view.settings.priority = picture.config.cluster.priority.clone();
                if (app.is_private("nodes") || app.is_private("partitions")) && !caller.reads_all() {
                    (view.nodes, view.closures, view.settings.nodes, view.settings.partitions) = Default::default();
                }
                reply(Reply::Queue(QueueReply::Cluster(Box::new(view))))
            }
            QueueRequest::Touched { is_yet_to_happen } => {
                let until = Instant::now() + if is_yet_to_happen { SUBMITS_WITHIN } else { Duration::ZERO };
                let mut touched = locked(&self.touched);
                let until = touched.get(&caller.uid).map_or(until, |touch| touch.until.max(until));
                touched.insert(caller.uid, Touch { at: Instant::now(), until, seen: None });
                Ok(())
            }
            QueueRequest::Hint(spec) => {
                let empty = Picture { cluster: self.current(app)?.cluster.clone(), ..Picture::default() };
                let spec = crate::scheduler::Spec { user: caller.user.clone(), qos: String::new(), ..*spec };
                let Some(requested) = Model::of(&empty, &empty.cluster, |_| Standing::Waiting).core.request_of(&spec)
                else {
                    return Ok(());
                };
                let case = Case::of_request(&requested, spec.need.memory.is_some(), spec.time);
                hints::hint(&app.site.db()?, &empty.cluster.name, &caller.user, &spec.name, &case)?
                    .map_or(Ok(()), |hint| reply(Reply::Note(hint)))
            }
            _ => Err(Error::Worded("this cluster's jobs are Slurm's to start and change; use its commands".to_owned())),
        }
    }
}

//! What the service does by the clock. A timer that fell due while it was down runs once when it returns.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::Service;
use crate::app::{App, InvoiceRequest, MonthlyRequest, OutreachRequest, Request, TelemetryRequest};
use crate::billing::Month;
use crate::db::marks;
use crate::model::{Result, Seconds};
use crate::site::{Caller, Settings};
use crate::store;
use crate::telemetry::sampler::Sampler;

const TICK: Duration = Duration::from_millis(250);

pub struct Timer {
    name: &'static str,
    every: fn(&Settings) -> Seconds,
    run: fn(&App) -> Result<()>,
}

fn ask(app: &App, request: Request) -> Result<()> {
    app.handle(&Caller { user: "service".to_owned(), ..Caller::this_process() }, request, &mut |_| Ok(()))
}

/// Once for each month, a day after it has ended.
fn draft_invoices(app: &App) -> Result<()> {
    let (settings, now, db) = (&app.site.settings, app.clock.now(), app.site.db()?);
    let month = Month::of(settings.timezone.date(now - Seconds::DAY)).back(1);
    let (mark, is_billed) =
        (format!("invoices {month}"), settings.billing.start.is_some_and(|start| Month::of(start) <= month));
    if !settings.billing.draft_monthly || !is_billed || store::paused(&db)? || marks::get(&db, &mark)?.is_some() {
        return Ok(());
    }
    ask(app, Request::Invoice(InvoiceRequest::Draft { month: Some(month), through: None }))?;
    marks::set(&db, &mark, now)
}

fn slurm_poll(settings: &Settings) -> Seconds {
    settings.clusters[0].slurm.as_ref().map_or(Seconds::HOUR, |link| link.poll)
}

/// Each list has a thread, so that a slow mail server or Prometheus holds up nothing else.
pub const LANES: [&[Timer]; 6] = [
    &[Timer {
        name: "outbox",
        every: |_| Seconds(1),
        run: |app| crate::mail::deliver(&app.site, &app.site.db()?, app.clock).map(drop),
    }],
    &[Timer {
        name: "Slurm's queue",
        every: slurm_poll,
        run: |app| app.link.as_ref().map_or(Ok(()), |link| link.poll_queue(app)),
    }],
    &[Timer {
        name: "Slurm's records",
        every: slurm_poll,
        run: |app| app.link.as_ref().map_or(Ok(()), |link| link.poll_records(app).map(drop)),
    }],
    &[Timer {
        name: "prometheus",
        every: |settings| {
            settings.telemetry.prometheus.iter().map(|source| source.step).min().unwrap_or(Seconds::MINUTE)
        },
        run: |app| match app.site.settings.telemetry.prometheus.is_empty() {
            true => Ok(()),
            false => ask(app, Request::Telemetry(TelemetryRequest::Pull { from: None, to: None })),
        },
    }],
    &[
        Timer { name: "flush", every: |_| Seconds::MINUTE, run: |app| store::flush(&app.site) },
        Timer {
            name: "samples",
            every: |_| Seconds::MINUTE,
            run: |app| ask(app, Request::Telemetry(TelemetryRequest::Tidy)),
        },
    ],
    &[
        Timer {
            name: "idle GPUs",
            every: |settings| (settings.telemetry.interval * 4).min(Seconds::MINUTE * 5),
            run: |app| ask(app, Request::Outreach(OutreachRequest::Watch)),
        },
        Timer {
            name: "waste scan",
            every: |_| Seconds::HOUR,
            run: |app| ask(app, Request::Outreach(OutreachRequest::Scan(None))),
        },
        Timer { name: "invoice drafts", every: |_| Seconds::HOUR, run: draft_invoices },
        Timer {
            name: "notices",
            every: |_| Seconds::HOUR,
            run: |app| ask(app, Request::Notices { idle: None, dry_run: false }),
        },
        Timer {
            name: "monthly reports",
            every: |_| Seconds::HOUR,
            run: |app| ask(app, Request::Monthly(MonthlyRequest::SendWhenDue)),
        },
    ],
];

fn stopped_within(stop: &Receiver<()>, time: Duration) -> bool {
    !stop.recv_timeout(time).is_err_and(|error| error.is_timeout())
}

/// Says what went wrong only when that changes.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn note(&mut self, name: &str, outcome: Result<()>) {
        let now = outcome.err().map(|error| error.to_string());
        now.iter().filter(|_| now != self.0).for_each(|error| tracing::warn!("{name}: {error}"));
        self.0 = now;
    }
}

/// Every timer runs at the start. Each does only what has not been done, so that makes up for any that were missed.
pub fn keep(service: &Service, lane: &[Timer], stop: &Receiver<()>) {
    let mut states: Vec<(Option<Instant>, Trouble)> = lane.iter().map(|_| Default::default()).collect();
    while !stopped_within(stop, TICK) {
        let app = service.app();
        for (timer, (last, trouble)) in lane.iter().zip(&mut states) {
            if last.is_none_or(|last| last.elapsed().as_secs() as i64 >= (timer.every)(&app.site.settings).0) {
                *last = Some(Instant::now());
                trouble.note(timer.name, (timer.run)(&app));
            }
        }
    }
}

/// Samples this machine while the bundled scheduler runs its jobs.
pub fn sample(service: &Service, site_mark: u16, stop: &Receiver<()>) {
    let cluster = service.app().site.settings.clusters[0].clone();
    let hosts: Vec<String> = cluster.nodes.iter().flat_map(|group| group.hosts()).collect();
    // Where it stands in for several nodes, its own figures are of none of them.
    let node = if let [only] = hosts.as_slice() { only.clone() } else { "this-machine".to_owned() };
    let (mut sampler, mut trouble) = (Sampler::new(node, false, Some(site_mark)), Trouble::default());
    sampler.sample(service.app().clock.now(), &Default::default());
    while !stopped_within(stop, Duration::from_secs(service.app().site.settings.telemetry.interval.0.unsigned_abs())) {
        let app = service.app();
        let Ok(Ok(placements)) = app.queue.as_ref().map(|queue| queue.placements()) else { continue };
        let tracks = sampler.sample(app.clock.now(), &placements);
        trouble.note(
            "sampling",
            ask(&app, Request::Telemetry(TelemetryRequest::Add { cluster: Some(cluster.name.clone()), tracks })),
        );
    }
}

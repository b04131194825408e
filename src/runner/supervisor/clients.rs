//! A supervisor's connections: orders from the launcher, and steps from the job's owner.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{self, Pid};

use super::{KILL_EVERY, SAMPLE_EVERY, Supervisor};
use crate::model::State;
use crate::runner::messages::{Ask, Grant, StepRequest, Tell};
use crate::runner::steps::{Seat, Step};
use crate::runner::tree::Tree;
use crate::runner::wire;

const PATIENCE_WITH_CLIENTS: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: usize = 10_000;
const MAX_STEPS: u32 = 40_000;

impl Supervisor<'_> {
    pub(super) fn begin_steps(&mut self) {
        let held = |request: &StepRequest| if request.overlaps { 0 } else { request.cpus };
        let mut free = self.launch.allocation.cpus() - self.steps().map(|step| held(&step.request)).sum::<i64>();
        let taken: Vec<u32> = self.steps().flat_map(|step| step.cards.clone()).collect();
        let mut free_cards: Vec<u32> =
            self.launch.allocation.divisible_cards().iter().copied().filter(|card| !taken.contains(card)).collect();
        for seat in self.seats.iter_mut().filter(|_| self.kill_at.is_none()) {
            let Some(request) =
                seat.wanted.take_if(|request| held(request) <= free && request.cards <= free_cards.len())
            else {
                continue;
            };
            free -= held(&request);
            let cards: Vec<u32> = free_cards.drain(..request.cards).collect();
            seat.tell(&Tell::Begun(Grant { step: self.steps_begun, cards: cards.clone() }));
            let name = if request.is_shell { "interactive".to_owned() } else { self.steps_begun.to_string() };
            self.steps_begun += u32::from(!request.is_shell);
            seat.step = Some(Step { cards, ..Step::new(name, request, self.clock.now()) });
        }
    }

    pub(super) fn wait(&mut self, listener: &UnixListener, signals: &SignalFd) -> io::Result<()> {
        let connected: Vec<usize> = (0..self.seats.len()).filter(|seat| self.seats[*seat].stream.is_some()).collect();
        let streams = self.seats.iter().filter_map(|seat| seat.stream.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<PollFd<'_>> = streams
            .chain([listener.as_fd(), signals.as_fd()])
            .map(|file| PollFd::new(file, PollFlags::POLLIN))
            .collect();
        let pause = if self.kill_at.is_some() {
            KILL_EVERY
        } else {
            self.next_sample.saturating_duration_since(Instant::now()).clamp(KILL_EVERY, SAMPLE_EVERY)
        };
        let _ = poll(&mut watched, PollTimeout::from(pause.as_millis() as u16));
        let ready: Vec<usize> = connected
            .into_iter()
            .zip(&watched)
            .filter(|(_, file)| file.any() != Some(false))
            .map(|(seat, _)| seat)
            .collect();
        while let Some(signal) = signals.read_signal()? {
            // The machine is shutting down.
            if signal.ssi_signo == Signal::SIGTERM as u32 && self.kill_at.is_none() {
                self.interrupt();
            }
        }
        ready.into_iter().for_each(|seat| self.serve(seat));
        while let Ok((stream, _)) = listener.accept() {
            let Ok((uid, pid)) = getsockopt(&stream, PeerCredentials).map(|peer| (peer.uid(), peer.pid())) else {
                continue;
            };
            let gives_orders = uid == unistd::getuid().as_raw();
            if gives_orders || uid == self.launch.owner.uid && self.seats.len() < MAX_CONNECTIONS {
                stream.set_read_timeout(Some(PATIENCE_WITH_CLIENTS))?;
                stream.set_write_timeout(Some(PATIENCE_WITH_CLIENTS))?;
                self.seats.push(Seat {
                    stream: Some(stream),
                    client: Some(Pid::from_raw(pid)),
                    gives_orders,
                    ..Seat::default()
                });
            }
        }
        Ok(())
    }

    fn serve(&mut self, index: usize) {
        let seat = &self.seats[index];
        let Some(stream) = &seat.stream else { return };
        let wants_task = seat.step.as_ref().is_some_and(|step| step.processes.len() < step.request.tasks);
        match wire::receive::<Ask>(stream) {
            Ok((Ask::Order(order), _)) if seat.gives_orders => self.obey(order),
            Ok((Ask::Describe, _)) => seat.tell(&Tell::Allocation(Box::new(self.launch.allocation.clone()))),
            Ok((Ask::Begin(mut request), _))
                if seat.step.is_none()
                    && self.steps_begun < MAX_STEPS
                    && self.reports.len() < 2 * MAX_STEPS as usize =>
            {
                request.ends_job = request.ends_job && !std::mem::replace(&mut self.claimed, true);
                request.is_shell &= request.ends_job;
                request.cpus = request.cpus.clamp(0, self.launch.allocation.cpus());
                request.cards = request.cards.min(if request.overlaps {
                    0
                } else {
                    self.launch.allocation.divisible_cards().len()
                });
                request.name.truncate(request.name.floor_char_boundary(256));
                request.nodes.retain(|node| self.launch.allocation.shares.iter().any(|share| share.node == *node));
                request.nodes.truncate(self.launch.allocation.shares.len());
                self.seats[index].wanted = Some(request);
            }
            Ok((Ask::Task(task), files)) if wants_task && self.kill_at.is_none() => {
                match self.spawn(task, || files.try_into().map_err(|_| io::ErrorKind::InvalidInput.into())) {
                    Ok(process) => self.seats[index].step.as_mut().map_or((), |step| step.processes.push(process)),
                    Err(_) => self.hang_up(index),
                }
            }
            // While the job is being ended, its tasks have had their signal already.
            Ok((Ask::Signal(_), _)) if self.kill_at.is_some() => {}
            Ok((Ask::Signal(signal), _)) => {
                Tree::read().signal(seat.step.iter().flat_map(Step::live).collect(), signal.0)
            }
            _ => self.hang_up(index),
        }
    }

    /// A step does not outlive the command that started it.
    fn hang_up(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        seat.stream = None;
        let owned_job =
            seat.wanted.take().iter().chain(seat.step.iter().map(|step| &step.request)).any(|request| request.ends_job);
        if let Some(step) = seat.step.as_mut().filter(|_| self.kill_at.is_none()) {
            step.cut_short = Some(State::Cancelled);
            Tree::read().signal(step.live().collect(), if owned_job { Signal::SIGHUP } else { Signal::SIGKILL });
        }
        if owned_job {
            self.stop(State::Cancelled, "");
        }
    }
}

//! Each of sacct's cells, as Slurm spells it.

use std::fmt::Write;

use super::arguments::Shown;
use crate::app::About;
use crate::compat::layout::Overflow;
use crate::compat::options::Parsed;
use crate::efficiency::elapsed;
use crate::model::record::{PARTITION_LIMIT, UNLIMITED};
use crate::model::sacct_column::{Column, Form};
use crate::model::units::{Bytes, Conversion, Unit, digits, parse_scaled, push_cpu_time, push_number, push_scaled};
use crate::model::{Error, Field, FieldSet, JobId, Period, Phase, Record, Result, Run, Seconds, Timestamp, Zone, tres};
use crate::store::select::Selection;

const CPU_TIMES: [Field; 3] = [Field::TotalCpu, Field::UserCpu, Field::SystemCpu];
/// What Slurm holds as the start of a job that was cancelled while it waited.
const NO_START: i64 = 0xffff_fffe;

/// The fields that a column is worked out from, besides the id, state and times that every row comes with.
pub fn fields(column: &Column) -> FieldSet {
    use Field::*;
    let others: &[Field] = match column.field {
        Elapsed => &[Suspended],
        CpuTime => &[Elapsed, Suspended, AllocCpus, Cpus],
        Planned => &[ReqCpus],
        State => &[State, CancelledBy],
        AllocCpus => &[Cpus],
        NodeCount | AllocNodes => &[NodeCount, Nodes],
        ReqMem => &[WantedMem],
        TotalCpu => &[CpuUsed],
        _ => &[],
    };
    FieldSet::of(&[column.field]).with(FieldSet::of(others))
}

/// The options that change how values are shown.
pub struct Style {
    pub zone: Zone,
    pub now: Timestamp,
    conversion: Conversion,
    time_format: Option<String>,
    truncate_to: Option<Period>,
    has_steps: bool,
}

impl Style {
    pub fn new(about: &About, parsed: &Parsed, selection: &Selection) -> Result<Self> {
        let unit = |text: &str| {
            text.bytes().next().and_then(Unit::from_letter).ok_or_else(|| {
                Error::Worded(format!("sacct: error: Invalid unit type '{text}'. Possible options are 'KMGTP'"))
            })
        };
        let otherwise = if parsed.has("noconvert") { Conversion::Keep } else { Conversion::Exact };
        Ok(Self {
            zone: about.zone,
            now: about.now,
            conversion: parsed.last("units").map(unit).transpose()?.map_or(otherwise, Conversion::To),
            time_format: std::env::var("SLURM_TIME_FORMAT")
                .ok()
                .filter(|format| format == "relative" || format.contains('%')),
            truncate_to: parsed.has("truncate").then_some(selection.window),
            has_steps: selection.steps,
        })
    }

    pub fn fields(&self) -> FieldSet {
        if self.truncate_to.is_some() {
            Run::FIELDS.with(FieldSet::of(&[Field::Suspended, Field::Elapsed]))
        } else {
            FieldSet::default()
        }
    }

    /// Makes the rows what Slurm would have read from its database for this query.
    pub fn adjust(&self, job: &mut Record, steps: &mut [Record]) {
        // A job's CPU time is that of the steps that were selected with it.
        if !self.has_steps || (steps.len() as i64) < job.number(Field::StepCount).unwrap_or(0) {
            job.remove(Field::CpuUsed);
            CPU_TIMES.into_iter().for_each(|field| {
                job.set_number(field, steps.iter().filter_map(|step| step.number(field)).fold(0, i64::saturating_add))
            });
        }
        let Some(window) = self.truncate_to else { return };
        if let Some([before, after]) =
            Run::seen(job).filter(|_| job.number(Field::Suspended) > Some(0)).map(Run::active)
        {
            job.set_number(Field::Suspended, Period { start: before.end, end: after.start }.within(window).length().0);
        }
        for row in steps.iter_mut().chain([job]) {
            let end = row.time(Field::End).map_or(window.end, |end| end.min(window.end));
            let start = row.time(Field::Start).map_or(end, |start| start.max(window.start));
            row.set_time(Field::Start, start);
            row.set_time(Field::End, end);
            row.set_number(Field::Elapsed, ((end - start).0 - row.number(Field::Suspended).unwrap_or(0)).max(0));
        }
    }

    fn push_time(&self, out: &mut String, time: Timestamp) {
        let Some(format) = self.time_format.as_deref() else { return self.zone.push_time(out, time) };
        let format = match (self.zone.date(time) - self.zone.date(self.now)).num_days() {
            _ if format != "relative" => format,
            0 => "%H:%M:%S",
            -1 => "Ystday %H:%M",
            1 => "Tomorr %H:%M",
            2..=6 => "%a %H:%M",
            -365..=365 => "%-d %b %H:%M",
            _ => "%-d %b %Y",
        };
        if write!(out, "{}", self.zone.local(time).format(format)).is_err() {
            out.clear();
            self.zone.push_time(out, time);
        }
    }

    /// Sizes in a list follow `--units`; everything else in it stays as it was recorded.
    fn push_list(&self, out: &mut String, list: &str, bare: Unit) {
        for (index, entry) in list.split(',').enumerate() {
            out.extend((index > 0).then_some(','));
            let sized = entry.split_once('=').filter(|(name, _)| matches!(*name, tres::MEM | "vmem" | "gres/gpumem"));
            match sized.and_then(|(name, size)| Some((name, parse_scaled(size, bare)?))) {
                Some((name, bytes)) => {
                    out.extend([name, "="]);
                    push_scaled(out, bytes as f64 / bare.factor() as f64, bare, self.conversion);
                }
                None => out.push_str(entry),
            }
        }
    }
}

/// Energy and frequency step by 1,000.
fn push_thousands(out: &mut String, amount: i64) {
    let power = (amount.max(1).ilog10() / 3).min(5);
    let scaled = amount as f64 / 1000_f64.powi(power as i32);
    let _ = write!(
        out,
        "{scaled:.*}{}",
        if scaled.fract() == 0.0 { 0 } else { 2 },
        ["", "K", "M", "G", "T", "P"][power as usize]
    );
}

/// How long a job waited. Under its old names, the column behaves as it did in the Slurm that had them.
pub fn planned(job: &Record, now: Timestamp, old_name: bool) -> Option<i64> {
    let Some(eligible) = job.number(Field::Eligible) else {
        return if job.has(Field::NeverEligible) { Some(0) } else { job.number(Field::Planned) };
    };
    let cancelled = job.number(Field::End).map(|end| if old_name { NO_START } else { end });
    Some(job.number(Field::Start).or(cancelled).unwrap_or(now.0) - eligible)
}

pub struct Values<'a> {
    style: &'a Style,
    text: String,
}

impl<'a> Values<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, text: String::new() }
    }

    /// The column's number, from other fields where the row lacks its own.
    fn number(&self, shown: &Shown, row: &Record) -> Option<i64> {
        let (field, now) = (shown.column.field, self.style.now);
        let stored = row.number(field);
        let cpus = || row.number(Field::AllocCpus).or(row.number(Field::Cpus));
        let truncated = self.style.truncate_to.is_some();
        let elapsed =
            || if truncated { row.number(Field::Elapsed) } else { elapsed(row, now).map(|elapsed| elapsed.0) };
        match field {
            Field::Elapsed => elapsed(),
            Field::CpuTime => elapsed().zip(cpus()).map(|(seconds, cpus)| seconds.saturating_mul(cpus)).or(stored),
            Field::Suspended => stored.or(Some(0)),
            Field::AllocCpus => cpus(),
            Field::NodeCount | Field::AllocNodes => {
                stored.or(row.number(Field::Nodes)).or(row.number(Field::NodeCount))
            }
            Field::ReqMem if row.is_step() => None,
            Field::ReqMem => stored.or(row.number(Field::WantedMem)),
            Field::TotalCpu => stored.or(row.number(Field::CpuUsed)).or(Some(0)),
            Field::UserCpu | Field::SystemCpu => stored.or(Some(0)),
            Field::Submit | Field::Eligible if row.is_step() => stored.or(row.number(Field::Start)),
            Field::Planned if row.is_step() => None,
            Field::Planned => {
                let wait = planned(row, now, shown.heading != shown.column.name)?;
                let scale = if shown.column.form == Form::Duration { 1 } else { row.number(Field::ReqCpus)? };
                // Slurm works this out in 32 bits, and shows what does not fit as INVALID.
                let wrapped = wait.wrapping_mul(scale) as u32;
                Some(if shown.column.form == Form::PlannedCpuRaw { wrapped.into() } else { (wrapped as i32).into() })
            }
            _ => stored,
        }
    }

    /// `row` is `job` or one of its steps.
    pub fn of<'b>(&'b mut self, shown: &Shown, id: &JobId, job: &Record, row: &'b Record) -> (&'b str, Overflow) {
        let (column, style) = (shown.column, self.style);
        let is_text = column.field.kind() == crate::model::Kind::Text;
        let (text, number) =
            if is_text { (row.text(column.field).unwrap_or_default(), None) } else { ("", self.number(shown, row)) };
        let out = &mut self.text;
        out.clear();
        match (column.form, number) {
            (Form::JobId | Form::RawId, _) => {
                match job.number(Field::RawId) {
                    _ if column.form == Form::JobId => id.push_to(out),
                    Some(raw) => push_number(out, raw),
                    None => return ("", Overflow::Mark),
                }
                row.text(Field::Step).into_iter().for_each(|step| out.extend([".", step]));
            }
            (Form::State, _) => {
                out.push_str(text);
                if let Some(uid) = row.number(Field::CancelledBy) {
                    out.push_str(" by ");
                    push_number(out, uid);
                }
            }
            (Form::Tres, _) => style.push_list(out, text, Unit::Mebi),
            (Form::TresUsage, _) => style.push_list(out, text, Unit::Plain),
            (Form::List, _) if column.field == Field::NodeList && text.is_empty() && row.phase() == Phase::Pending => {
                out.push_str("None assigned")
            }
            _ if column.field == Field::AveCpuFreq
                && style.conversion != Conversion::Keep
                && let Some(kilohertz) = text.strip_suffix('K').and_then(digits) =>
            {
                push_thousands(out, kilohertz.saturating_mul(1_000))
            }
            _ if is_text => return (text, Overflow::Mark),
            (Form::Time, time) => {
                match time {
                    Some(time) => style.push_time(out, Timestamp(time)),
                    None => out.push_str(if column.field == Field::Start && row.has(Field::End) {
                        "None"
                    } else {
                        "Unknown"
                    }),
                }
                return (out, Overflow::Cut);
            }
            (_, None) => {}
            (Form::Limit | Form::LimitMinutes, Some(UNLIMITED)) => out.push_str("UNLIMITED"),
            (Form::Limit | Form::LimitMinutes, Some(PARTITION_LIMIT)) => out.push_str("Partition_Limit"),
            (Form::LimitMinutes, Some(seconds)) => push_number(out, seconds.saturating_add(59) / 60),
            (Form::Duration | Form::PlannedCpu, Some(..0)) => out.push_str("INVALID"),
            (Form::Duration | Form::PlannedCpu | Form::Limit, Some(seconds)) => {
                Seconds(seconds).push_to(out);
                if !matches!(column.field, Field::TimeLimit | Field::AveCpu | Field::MinCpu) {
                    return (out, Overflow::Spill);
                }
            }
            (Form::CpuTime, Some(micros)) => push_cpu_time(out, micros),
            (Form::Size, Some(amount)) => push_scaled(out, amount as f64, Unit::Plain, style.conversion),
            (Form::Transferred, Some(bytes)) => {
                push_scaled(out, Bytes(bytes).exact_mib(), Unit::Mebi, Conversion::Keep)
            }
            (Form::ReqMem, Some(bytes)) => push_scaled(out, Bytes(bytes).exact_mib(), Unit::Mebi, style.conversion),
            (Form::Energy, Some(joules)) if style.conversion != Conversion::Keep => push_thousands(out, joules),
            (_, Some(nodes))
                if matches!(column.field, Field::NodeCount | Field::AllocNodes | Field::ReqNodes)
                    && style.conversion != Conversion::Keep =>
            {
                push_scaled(out, nodes as f64, Unit::Plain, Conversion::Exact);
            }
            (_, Some(number)) => {
                push_number(out, number);
                return (out, Overflow::Spill);
            }
        }
        (out, Overflow::Mark)
    }
}

//! From sacct's spelling of a value to the stored field.

use crate::ingest::times::{Doubt, TimeReader};
use crate::model::record::{PARTITION_LIMIT, UNLIMITED};
use crate::model::sacct_column::{Column, Form};
use crate::model::units::{MICROS, Unit, digits, parse_micros, parse_scaled};
use crate::model::{Field, JobId, Record, State, tres};

/// Old Slurm marked memory per CPU with the top bit of a count of MiB, and some versions printed it.
const PER_CPU_FLAG: i64 = 1 << (31 + 20);

/// What Slurm, or a tool that saved its output again, prints for nothing.
fn is_nothing(cell: &str) -> bool {
    let unset = [
        "None",
        "Unknown",
        "unknown",
        "INVALID",
        "N/A",
        "NA",
        "NaN",
        "nan",
        "NaT",
        "(null)",
        "4294967294",
        "18446744073709551614",
    ];
    unset.contains(&cell) || cell.ends_with('?')
}

pub struct Cells<'a> {
    pub row: Record,
    times: TimeReader<'a>,
    doubt: Doubt,
    unstarted: bool,
}

impl<'a> Cells<'a> {
    pub fn new(times: TimeReader<'a>) -> Self {
        Self { row: Record::default(), times, doubt: Doubt::default(), unstarted: false }
    }

    pub fn begin(&mut self) {
        self.row.clear();
        (self.doubt, self.unstarted) = (Doubt::default(), false);
    }

    /// The error names the column, the value and the remedy.
    #[inline]
    pub fn set(&mut self, column: &Column, cell: &str) -> Result<(), String> {
        if cell.is_empty() {
            return Ok(());
        }
        let cell = if matches!(column.form, Form::FreeText | Form::Path) { cell } else { cell.trim_ascii() };
        match self.parse(column, cell) {
            Ok(()) => Ok(()),
            Err(_) if cell.is_empty() || is_nothing(cell) && column.form != Form::JobId => {
                self.unstarted |= column.field == Field::Start;
                if column.field == Field::Eligible {
                    self.row.set_number(Field::NeverEligible, 1);
                }
                Ok(())
            }
            Err(expected) => {
                Err(format!("{} is {:?}, {expected}", column.name, cell.chars().take(60).collect::<String>()))
            }
        }
    }

    #[inline]
    fn parse(&mut self, column: &Column, cell: &str) -> Result<(), &'static str> {
        const DURATION: &str = "not a duration like 1-02:03:04; correct the row";
        const NUMBER: &str = "not a number; correct the row";
        let (row, field) = (&mut self.row, column.field);
        let number = match column.form {
            Form::Word | Form::List | Form::Phrase | Form::Path | Form::FreeText => {
                return self.text(field, cell, true, "");
            }
            Form::Tres | Form::TresUsage => {
                return self.text(
                    field,
                    cell,
                    cell.bytes().any(|byte| byte == b'='),
                    "not a list like cpu=4,mem=8G; correct the row",
                );
            }
            Form::ExitCode => {
                let is_code = cell.bytes().any(|byte| byte == b':')
                    && cell.bytes().all(|byte| byte.is_ascii_digit() || byte == b':' || byte == b'-');
                return self.text(field, cell, is_code, "not an exit code like 0:0; correct the row");
            }
            Form::JobId | Form::RawId => {
                let (id, step) = JobId::parse_with_step(cell)
                    .ok_or("not a job id; if it was cut short, export again with `sacct -P`")?;
                if column.form == Form::JobId {
                    row.set_job_id(&id);
                } else {
                    row.set_number(Field::RawId, id.number.0);
                    row.set_number(Field::JobNumber, row.number(Field::JobNumber).unwrap_or(id.number.0));
                }
                row.set_text(Field::Step, step.filter(|_| !row.is_step()).unwrap_or_default());
                return Ok(());
            }
            Form::State => return set_state(row, cell).ok_or("not a job state; correct the row"),
            Form::Time => {
                let reading = self.times.read(cell)?;
                match field {
                    Field::Start => self.doubt.start = reading.repeats_after,
                    Field::End => self.doubt.end = reading.repeats_after,
                    _ => {}
                }
                reading.earliest.0
            }
            Form::Number => parse_scaled(cell, Unit::Plain).filter(|number| *number != 4_294_967_294).ok_or(NUMBER)?,
            Form::Duration => parse_micros(cell).ok_or(DURATION)? / MICROS,
            Form::CpuTime => parse_micros(cell).ok_or(DURATION)?,
            // These are Planned times the CPUs asked for.
            Form::PlannedCpu | Form::PlannedCpuRaw => return Ok(()),
            Form::Limit | Form::LimitMinutes => match cell {
                "UNLIMITED" => UNLIMITED,
                "Partition_Limit" => PARTITION_LIMIT,
                _ => parse_micros(cell)
                    .map(|micros| micros / MICROS)
                    .or_else(|| parse_scaled(cell, Unit::Plain)?.checked_mul(60))
                    .ok_or(DURATION)?,
            },
            Form::Size => parse_scaled(cell, Unit::Plain).ok_or("not a size like 2048K; correct the row")?,
            Form::Transferred => {
                // Slurm prints decimals only for an amount that is not whole, so 0.00M is more than nothing.
                let bytes = parse_scaled(cell, Unit::Plain).ok_or("not a size like 0.25M; correct the row")?;
                let ends_in_zeros = cell.len() > 4 && cell.as_bytes()[cell.len() - 4..].starts_with(b".00");
                // Two decimals of a MiB are good to 10 KiB, and the bits below that would only take room.
                (if cell.ends_with('M') { bytes & !1_023 } else { bytes }).saturating_add(ends_in_zeros.into())
            }
            Form::Energy => {
                let power = Unit::from_letter(cell.bytes().last().unwrap_or(0)).map_or(0, |unit| unit as i32);
                let amount: f64 = cell.trim_end_matches(char::is_alphabetic).parse().map_err(|_| NUMBER)?;
                row.number(field).unwrap_or((amount * 1000_f64.powi(power)).round() as i64)
            }
            Form::ReqMem => {
                let (size, field) = match (cell.strip_suffix('c'), cell.strip_suffix('n')) {
                    (Some(size), _) => (size, Field::ReqMemPerCpu),
                    (_, Some(size)) => (size, Field::ReqMemPerNode),
                    _ => (cell, Field::ReqMem),
                };
                let bytes =
                    parse_scaled(size, Unit::Mebi).ok_or("not a size like 4000M, 2Gc or 16Gn; correct the row")?;
                let leaked = field != Field::ReqMem && bytes >= PER_CPU_FLAG;
                row.set_number(
                    if leaked { Field::ReqMemPerCpu } else { field },
                    if leaked { bytes - PER_CPU_FLAG } else { bytes },
                );
                return Ok(());
            }
        };
        row.set_number(field, number);
        Ok(())
    }

    #[inline]
    fn text(&mut self, field: Field, cell: &str, valid: bool, expected: &'static str) -> Result<(), &'static str> {
        valid.then(|| self.row.set_text(field, cell)).ok_or(expected)
    }

    /// Settles what depends on several cells, and drops what the others imply.
    pub fn finish(&mut self) -> Result<(), String> {
        let row = &mut self.row;
        if !row.has(Field::JobNumber) {
            return Err("JobID is missing or cut short; export again with `sacct -P`".to_owned());
        }
        if row.is_step() {
            tidy_step(row);
        }
        self.doubt.resolve(row);
        if self.unstarted && !row.has(Field::Elapsed) {
            row.set_number(Field::Elapsed, 0);
        }
        if row.has(Field::AllocCpus) && row.has(Field::Elapsed) {
            row.remove(Field::CpuTime);
        }
        if row.has(Field::Eligible) && row.has(Field::Start) {
            row.remove(Field::Planned);
        }
        Ok(())
    }
}

pub fn tidy_step(step: &mut Record) {
    for field in [Field::Submit, Field::Eligible] {
        step.put_number(field, step.number(field).filter(|time| Some(*time) != step.number(Field::Start)));
    }
    take_exact_traffic(step);
}

/// The disk columns are rounded, and the usage lists have the same amounts in bytes.
fn take_exact_traffic(step: &mut Record) {
    use Field::*;
    for (list, field) in
        [(UsageInMax, MaxDiskRead), (UsageInAve, AveDiskRead), (UsageOutMax, MaxDiskWrite), (UsageOutAve, AveDiskWrite)]
    {
        if let Some(bytes) = step
            .text(list)
            .and_then(|list| tres::entries(list).find(|(name, _)| *name == "fs/disk"))
            .and_then(|(_, value)| digits(value))
        {
            step.set_number(field, bytes);
        }
    }
}

/// A state that is new to us is kept. One that was cut short is completed if only one state begins so.
fn set_state(row: &mut Record, cell: &str) -> Option<()> {
    let whole = cell.trim_end_matches('+');
    let name = if State::named(cell).is_some() {
        cell
    } else if whole.len() < cell.len() {
        let mut begun =
            State::ALL.iter().filter(|state| state.name().starts_with(whole.split(' ').next().unwrap_or_default()));
        begun.next().filter(|_| begun.next().is_none()).map_or("", |state| state.name())
    } else {
        let (name, by) = cell.split_once(" by ").unwrap_or((cell, ""));
        row.put_number(Field::CancelledBy, digits(by));
        let plausible = name.len() > 2 && name.bytes().all(|byte| byte.is_ascii_uppercase() || b"_,+".contains(&byte));
        State::typed(name).map(State::name).or(plausible.then_some(name))?
    };
    row.set_text(Field::State, name);
    Some(())
}

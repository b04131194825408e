//! One job row or step row: any subset of the fields. A missing field is unknown, which is not zero.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};

use super::{Field, FieldSet, JobId, JobNumber, Kind, Member, Phase, State, Timestamp};

/// `Field::TimeLimit` of a job with no limit.
pub const UNLIMITED: i64 = -1;
/// `Field::TimeLimit` of a job that takes its partition's limit.
pub const PARTITION_LIMIT: i64 = -2;

/// Where an observation came from. Of two that tell of the same moment, the later variant is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The job completion log, which knows nothing of suspension and misdates resized jobs.
    Completion = 0,
    /// Slurm's JSON, whose exit codes were wrong before 23.02.
    Json = 1,
    Export = 2,
    /// Our own scheduler, whose running jobs are known to be running now.
    Live = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Number(i64),
    Text(&'a str),
}

/// Large, so that fields are reached without a search: reuse one, and hold many as [`Packed`].
#[derive(Clone)]
pub struct Record {
    present: FieldSet,
    /// A number, or the offset and length of a text.
    slots: [i64; Field::ALL.len()],
    text: String,
}

impl Default for Record {
    fn default() -> Self {
        Self { present: FieldSet::default(), slots: [0; Field::ALL.len()], text: String::new() }
    }
}

impl Record {
    pub fn clear(&mut self) {
        self.present = FieldSet::default();
        self.text.clear();
    }

    pub fn fields(&self) -> FieldSet {
        self.present
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        self.present.contains(field)
    }

    #[inline]
    pub fn number(&self, field: Field) -> Option<i64> {
        debug_assert_ne!(field.kind(), Kind::Text);
        self.has(field).then(|| self.slots[field as usize])
    }

    #[inline]
    pub fn time(&self, field: Field) -> Option<Timestamp> {
        self.number(field).map(Timestamp)
    }

    #[inline]
    pub fn text(&self, field: Field) -> Option<&str> {
        debug_assert_eq!(field.kind(), Kind::Text);
        let (offset, length) = span(self.slots[field as usize]);
        if self.has(field) { self.text.get(offset..offset + length) } else { None }
    }

    /// The bytes of a text that the record has, without the cost of finding characters' edges.
    #[inline]
    pub fn text_bytes(&self, field: Field) -> &[u8] {
        let (offset, length) = span(self.slots[field as usize]);
        self.text.as_bytes().get(offset..offset + length).unwrap_or_default()
    }

    #[inline]
    pub fn value(&self, field: Field) -> Option<Value<'_>> {
        if field.kind() == Kind::Text {
            self.text(field).map(Value::Text)
        } else {
            self.number(field).map(Value::Number)
        }
    }

    #[inline]
    pub fn set_number(&mut self, field: Field, number: i64) {
        debug_assert_ne!(field.kind(), Kind::Text);
        self.present.insert(field);
        self.slots[field as usize] = number;
    }

    /// Sets the field, or removes it for `None`.
    #[inline]
    pub fn put_number(&mut self, field: Field, number: Option<i64>) {
        match number {
            Some(number) => self.set_number(field, number),
            None => self.remove(field),
        }
    }

    pub fn set_time(&mut self, field: Field, time: Timestamp) {
        self.set_number(field, time.0);
    }

    /// Empty text says nothing, so it is ignored.
    #[inline]
    pub fn set_text(&mut self, field: Field, text: &str) {
        debug_assert_eq!(field.kind(), Kind::Text);
        if !text.is_empty() {
            self.present.insert(field);
            self.slots[field as usize] = (self.text.len() as i64) << 32 | text.len() as i64;
            self.text.push_str(text);
        }
    }

    pub fn set(&mut self, field: Field, value: Value<'_>) {
        match value {
            Value::Number(number) => self.set_number(field, number),
            Value::Text(text) => self.set_text(field, text),
        }
    }

    #[inline]
    pub fn remove(&mut self, field: Field) {
        self.present.remove(field);
    }

    pub fn keep(&mut self, fields: FieldSet) {
        self.present = self.present.only(fields);
    }

    pub fn agrees_on(&self, other: &Self, fields: FieldSet) -> bool {
        let present = self.present.only(fields);
        present == other.present.only(fields) && present.iter().all(|field| self.value(field) == other.value(field))
    }

    pub fn job_number(&self) -> JobNumber {
        JobNumber(self.number(Field::JobNumber).unwrap_or(0))
    }

    /// The fields that [`Record::job_id`] reads.
    pub const ID: FieldSet = FieldSet::of(&[Field::JobNumber, Field::ArrayTask, Field::ArrayTasks, Field::HetOffset]);

    pub fn member(&self) -> Member {
        let task = self.number(Field::ArrayTask).map(Member::Task);
        let tasks = || self.text(Field::ArrayTasks).map(|tasks| Member::Tasks(tasks.to_owned()));
        task.or_else(tasks).or_else(|| self.number(Field::HetOffset).map(Member::Component)).unwrap_or(Member::Whole)
    }

    pub fn job_id(&self) -> JobId {
        JobId { number: self.job_number(), member: self.member() }
    }

    pub fn set_job_id(&mut self, id: &JobId) {
        self.present = self.present.without(Self::ID);
        self.set_number(Field::JobNumber, id.number.0);
        self.set_number(Field::IdKnown, 1);
        match &id.member {
            Member::Whole => self.set_number(Field::RawId, self.number(Field::RawId).unwrap_or(id.number.0)),
            Member::Component(offset) => self.set_number(Field::HetOffset, *offset),
            Member::Task(task) => self.set_number(Field::ArrayTask, *task),
            Member::Tasks(tasks) => self.set_text(Field::ArrayTasks, tasks),
        }
    }

    pub fn is_step(&self) -> bool {
        self.has(Field::Step)
    }

    pub fn set_source(&mut self, source: Source) {
        self.put_number(Field::Source, (source != Source::Export).then_some(source as i64));
    }

    pub fn source(&self) -> Source {
        let known = [Source::Completion, Source::Json, Source::Live];
        known.into_iter().find(|source| self.number(Field::Source) == Some(*source as i64)).unwrap_or(Source::Export)
    }

    pub fn state(&self) -> Option<State> {
        State::named(self.text(Field::State)?)
    }

    /// Reads `State`, `Start` and `End`. The times decide when the state is missing or new to us.
    pub fn phase(&self) -> Phase {
        match self.state() {
            Some(State::Running | State::Suspended | State::Completing) | None if self.has(Field::End) => {
                Phase::Finished
            }
            Some(state) => state.phase(),
            None if self.has(Field::Start) => Phase::Running,
            None => Phase::Unknown,
        }
    }

    /// Appends a compact form for this process's own use. It is no storage format.
    pub fn pack(&self, out: &mut Vec<u8>) {
        push_varint(out, self.text.len() as u64);
        out.extend_from_slice(self.text.as_bytes());
        for field in self.present.iter() {
            out.push(field as u8);
            let slot = self.slots[field as usize];
            if field.kind() == Kind::Text {
                let (offset, length) = span(slot);
                push_varint(out, offset as u64);
                push_varint(out, length as u64);
            } else {
                push_varint(out, slot as u64);
            }
        }
    }

    /// Replaces the record with what [`Record::pack`] wrote.
    pub fn unpack(&mut self, mut bytes: &[u8]) {
        self.clear();
        let text_length = take_varint(&mut bytes) as usize;
        let (text, mut bytes) = bytes.split_at_checked(text_length).unwrap_or_default();
        self.text.push_str(std::str::from_utf8(text).unwrap_or_default());
        while let Some(&field) = bytes.split_off_first().and_then(|tag| Field::ALL.get(usize::from(*tag))) {
            let first = take_varint(&mut bytes) as i64;
            self.present.insert(field);
            self.slots[field as usize] =
                if field.kind() == Kind::Text { first << 32 | take_varint(&mut bytes) as i64 } else { first };
        }
    }
}

#[inline]
fn span(slot: i64) -> (usize, usize) {
    ((slot as u64 >> 32) as usize, slot as u32 as usize)
}

#[inline]
fn push_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.agrees_on(other, FieldSet::ALL)
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.present.iter().filter_map(|field| Some((field, self.value(field)?)))).finish()
    }
}

impl Serialize for Record {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.present.iter().map(|field| (field, self.value(field))))
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = Self::default();
        for (field, value) in BTreeMap::<Field, serde_json::Value>::deserialize(deserializer)? {
            let value = if field.kind() == Kind::Text {
                value.as_str().map(Value::Text)
            } else {
                value.as_i64().map(Value::Number)
            };
            record.set(field, value.ok_or_else(|| D::Error::custom(format!("{} has the wrong type", field.column())))?);
        }
        Ok(record)
    }
}

/// Many records in little memory.
#[derive(Clone, Debug, Default)]
pub struct Packed {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    pub fn push(&mut self, record: &Record) {
        record.pack(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn push_packed(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The bytes to give to [`Record::unpack`].
    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        (0..self.len()).map(|index| {
            let mut record = Record::default();
            record.unpack(self.row(index));
            record
        })
    }
}

impl Serialize for Packed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.records())
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut packed = Self::default();
        Vec::<Record>::deserialize(deserializer)?.iter().for_each(|record| packed.push(record));
        Ok(packed)
    }
}

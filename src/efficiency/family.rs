//! Which of a user's jobs are alike: those of one name, but for its numbers, and of one count of CPUs and cards.

use crate::model::{Field, FieldSet, Record};

/// The fields that [`Key::of`] reads.
pub const FIELDS: FieldSet = FieldSet::of(&[Field::User, Field::JobName, Field::Cpus, Field::Gpus]);
const MAX_STEM_BYTES: usize = 80;
const SHORTEST_HASH: usize = 8;

/// Reused from job to job.
#[derive(Default)]
pub struct Key {
    stem: String,
    size: String,
}

impl Key {
    /// The user, the name with `#` for each number or hash in it, and the size.
    pub fn of<'a>(&'a mut self, job: &'a Record) -> [&'a str; 3] {
        let (text, count) = (|field| job.text(field).unwrap_or_default(), |field| job.number(field).unwrap_or(0));
        self.of_request(text(Field::User), text(Field::JobName), count(Field::Cpus), count(Field::Gpus))
    }

    pub fn of_request<'a>(&'a mut self, user: &'a str, name: &str, cpus: i64, gpus: i64) -> [&'a str; 3] {
        self.stem.clear();
        let mut rest = &name[..name.floor_char_boundary(MAX_STEM_BYTES)];
        while let Some(first) = rest.chars().next() {
            let run = |is_in: fn(&u8) -> bool| rest.bytes().take_while(is_in).count();
            let starts_word = !self.stem.ends_with(char::is_alphanumeric);
            let hash = if starts_word { run(u8::is_ascii_hexdigit) } else { 0 };
            let number = if hash >= SHORTEST_HASH { hash } else { run(u8::is_ascii_digit) };
            self.stem.push(if number > 0 {
                '#'
            } else if first.is_control() {
                ' '
            } else {
                first
            });
            rest = &rest[number.max(first.len_utf8())..];
        }
        self.size.clear();
        self.size.extend([itoa::Buffer::new().format(cpus), "/", itoa::Buffer::new().format(gpus)]);
        [user, &self.stem, &self.size]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_and_hashes_do_not_part_a_family() {
        let stem = |name| super::Key::default().of_request("ua", name, 1, 0)[1].to_owned();
        assert_eq!(
            ["run_12.sh", "align-9f3ab0c47d", "gpt2", "réseau\n7"].map(stem),
            ["run_#.sh", "align-#", "gpt#", "réseau #"]
        );
    }
}

//! A list of files with their owners and ages, from which purge notices are made. The files themselves are never touched.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chunks::MAX_LINE_BYTES;
use crate::model::error::AtPath;
use crate::model::units::digits;
use crate::model::{Error, Result, Seconds, Timestamp};
use crate::site::sheet;

const EXAMPLES: usize = 10;
/// A smaller number than this is an age in days, and a larger one is seconds since 1970.
const OLDEST_DAYS: f64 = 100_000.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IdleFiles {
    pub files: u64,
    pub bytes: Option<i64>,
    pub examples: Vec<String>,
}

/// `OWNER LAST-USE [BYTES] PATH`, with spaces, tabs or commas between them.
fn entry(line: &str, now: Timestamp) -> Option<(&str, Timestamp, Option<i64>, &str)> {
    let next = |text| {
        str::split_once(text, [' ', '\t', ',', ';'])
            .map(|(word, rest): (&str, &str)| (word.trim_matches('"'), rest.trim_start()))
    };
    let (owner, rest) = next(line.trim())?;
    let (used, rest) = next(rest)?;
    let (bytes, path) = next(rest)
        .and_then(|(bytes, path)| Some((digits(bytes)?, path)))
        .map_or((None, rest), |(bytes, path)| (Some(bytes), path));
    let used = match used.parse::<f64>() {
        Ok(number) if !number.is_finite() => return None,
        Ok(days) if days.abs() < OLDEST_DAYS => now - Seconds((days * Seconds::DAY.0 as f64) as i64),
        Ok(seconds) => Timestamp(seconds as i64),
        Err(_) => crate::model::Zone::UTC.midnight(sheet::date(used, None).ok()?),
    };
    Some((owner, used, bytes, path.trim_matches('"')))
}

/// For each owner, the files that have been idle for `idle` or longer.
pub fn read(path: &Path, now: Timestamp, idle: Seconds) -> Result<BTreeMap<String, IdleFiles>> {
    let (mut input, mut owners, mut bytes) =
        (BufReader::new(super::open_text(path)?), BTreeMap::<String, IdleFiles>::new(), Vec::new());
    for number in 1.. {
        bytes.clear();
        if (&mut input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes).at_path(path)? == 0 {
            break;
        }
        let line = String::from_utf8_lossy(&bytes);
        match entry(&line, now) {
            Some((owner, used, size, file)) if now - used >= idle => {
                let own = owners.entry(owner.to_owned()).or_default();
                own.files += 1;
                crate::model::Summary::absorb(&mut own.bytes, size);
                own.examples.extend((own.examples.len() < EXAMPLES).then(|| file.replace(char::is_control, "?")));
            }
            Some(_) => {}
            None if line.trim().is_empty() || number == 1 && !line.contains(|c: char| c.is_ascii_digit()) => {}
            None => {
                let problem = format!("{}:{number}: the line is not OWNER LAST-USE [BYTES] PATH", path.display());
                return Err(Error::input(
                    problem,
                    "make the list with: find /scratch -type f -printf '%u %A@ %s %p\\n'",
                ));
            }
        }
    }
    Ok(owners)
}

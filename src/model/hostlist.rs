//! Slurm's host lists, such as `c[01-04,09],gpu1`.

use std::fmt::Write;

use super::units::digits;

/// More hosts than any cluster has.
pub const MAX_HOSTS: usize = 1 << 20;

/// Every host in the list, or `None` if it is malformed or names more than [`MAX_HOSTS`].
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut depth = 0;
    let between_hosts = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c == ' ')
    };
    let mut hosts = Vec::new();
    for pattern in list.split(between_hosts).filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern, MAX_HOSTS - hosts.len())?);
    }
    Some(hosts)
}

fn expand_pattern(mut pattern: &str, room: usize) -> Option<Vec<String>> {
    let mut hosts = vec![String::new()];
    while let Some((prefix, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (digits(low)?, digits(high)?);
            let count = usize::try_from(last - first).ok()? + 1;
            if (numbers.len() + count).checked_mul(hosts.len())? > room {
                return None;
            }
            numbers.extend((first..=last).map(|number| format!("{prefix}{number:0width$}", width = low.len())));
        }
        hosts = hosts.iter().flat_map(|host| numbers.iter().map(move |number| format!("{host}{number}"))).collect();
        pattern = rest;
    }
    hosts.iter_mut().for_each(|host| host.push_str(pattern));
    (hosts.len() <= room && !pattern.contains(']')).then_some(hosts)
}

/// The first host of a list, without expanding the rest.
pub fn first(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    while let Some((prefix, ranges)) = rest.split_once('[').filter(|(prefix, _)| !prefix.contains(',')) {
        host.extend([prefix, ranges.split([',', '-', ']']).next().unwrap_or_default()]);
        rest = ranges.split_once(']').map_or("", |(_, after)| after);
    }
    host + rest.split(',').next().unwrap_or_default()
}

/// The short spelling of these hosts, in the order given.
pub fn compress<S: AsRef<str>>(hosts: &[S]) -> String {
    let split: Vec<(&str, &str)> = hosts
        .iter()
        .map(|host| host.as_ref().split_at(host.as_ref().trim_end_matches(|c: char| c.is_ascii_digit()).len()))
        .collect();
    let follows = |a: &(&str, &str), b: &(&str, &str)| {
        digits(a.1).is_some_and(|number| format!("{:0width$}", number + 1, width = a.1.len()) == b.1)
    };
    let mut out = String::new();
    for group in split.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty()) {
        let ranges: Vec<String> = group
            .chunk_by(follows)
            .map(
                |run| if let [first, .., last] = run { format!("{}-{}", first.1, last.1) } else { run[0].1.to_owned() },
            )
            .collect();
        let (open, close) = if group.len() > 1 { ("[", "]") } else { ("", "") };
        let _ = write!(out, "{}{}{open}{}{close}", if out.is_empty() { "" } else { "," }, group[0].0, ranges.join(","));
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_and_compress() {
        let hosts = expand("c[08-10,12],login,g1").unwrap();
        assert_eq!(hosts, ["c08", "c09", "c10", "c12", "login", "g1"]);
        assert_eq!(compress(&hosts), "c[08-10,12],login,g1");
        assert_eq!(expand("r[1-2]n[1-2]").unwrap(), ["r1n1", "r1n2", "r2n1", "r2n2"]);
    }

    #[test]
    fn a_list_past_the_limit_is_refused() {
        assert_eq!(expand("n[1-999999999]"), None);
        assert_eq!(expand("n[1-9999]m[1-9999]"), None);
    }
}

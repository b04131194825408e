//! Slurm's host lists, such as `c[01-04,09],gpu1`.

use std::fmt::Write;

use super::units::digits;

/// More hosts than any cluster has.
const MAX_HOSTS: usize = 1 << 20;
/// What all the names of one list may take, since a short pattern can stand for a great deal of text.
const MAX_BYTES: usize = 32 * MAX_HOSTS;

/// Every host in the list, or `None` if it is malformed or larger than any cluster.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut depth = 0;
    let between_hosts = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c == ' ')
    };
    let (mut hosts, mut bytes_left) = (Vec::new(), MAX_BYTES);
    for pattern in list.split(between_hosts).filter(|pattern| !pattern.is_empty()) {
        expand_pattern(pattern, &mut hosts, &mut bytes_left)?;
    }
    Some(hosts)
}

fn expand_pattern(mut pattern: &str, hosts: &mut Vec<String>, bytes_left: &mut usize) -> Option<()> {
    // The text before each pair of brackets, and the numbers between them with their widths.
    let (mut parts, mut count, room) = (Vec::new(), 1, MAX_HOSTS - hosts.len());
    while let Some((prefix, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']').filter(|_| !prefix.contains(']'))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (digits(low)?, digits(high)?);
            if (numbers.len() + usize::try_from(last - first).ok()? + 1).checked_mul(count)? > room {
                return None;
            }
            numbers.extend((first..=last).map(|number| (number, low.len())));
        }
        (count, pattern) = (count * numbers.len(), rest);
        parts.push((prefix, numbers));
    }
    if count > room || pattern.contains(']') {
        return None;
    }
    for index in 0..count {
        let (mut host, mut stride) = (String::new(), count);
        for (prefix, numbers) in &parts {
            stride /= numbers.len();
            let (number, width) = numbers[index / stride % numbers.len()];
            let _ = write!(host, "{prefix}{number:0width$}");
        }
        host.push_str(pattern);
        *bytes_left = bytes_left.checked_sub(host.len())?;
        hosts.push(host);
    }
    Some(())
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
    for group in split.chunk_by(|a, b| a.0 == b.0 && digits(a.1).is_some() && digits(b.1).is_some()) {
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

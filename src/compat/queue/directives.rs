//! A batch script's `#SBATCH` lines.

use super::job_options::Misuse;
use crate::compat::options::{self, Operands, Parsed, Spec};

pub fn check(script: &[u8]) -> Result<(), Misuse> {
    let lines: &[&str] = if script.trim_ascii().is_empty() {
        &["Batch script is empty!"]
    } else if !script.starts_with(b"#!") {
        &[
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
        ]
    } else if script.contains(&0) {
        &["A batch script may not hold a NUL character; to run a program, use --wrap."]
    } else if memchr::memmem::find(script, b"\r\n").is_some() {
        &["Batch script contains DOS line breaks (\\r\\n)", "instead of expected UNIX line breaks (\\n)."]
    } else {
        return Ok(());
    };
    Err(Misuse(1, format!("error: {}", lines.join("\nsbatch: error: "))))
}

/// They end at the first line that is neither blank nor a comment.
pub fn read(name: &str, script: &[u8], specs: &[Spec]) -> Result<Parsed, Misuse> {
    let mut all = Parsed::default();
    let text = String::from_utf8_lossy(script);
    for (index, line) in
        text.lines().take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#')).enumerate()
    {
        let Some(rest) = line.strip_prefix("#SBATCH") else { continue };
        let at_line = |problem: &str, fix: &str| {
            Misuse(255, format!("{problem}\nsbatch: {name}:{}: {line}\nsbatch: help: {fix}", index + 1))
        };
        let words =
            shlex::split(rest).ok_or_else(|| at_line("error: Unmatched quote in a directive", "close the quote"))?;
        let parsed = options::parse("sbatch", specs, &words, Operands::EndOptions).map_err(|error| {
            let message = error.to_string();
            at_line(
                message.trim_start_matches("sbatch: ").lines().next().unwrap_or_default(),
                "`sbatch --help` lists the options",
            )
        })?;
        if let Some(word) = parsed.operands.first() {
            let fix = match line.rfind(word.as_str()).map(|at| line.split_at(at)) {
                _ if ["hetjob", "packjob"].contains(&word.as_str()) => {
                    "heterogeneous jobs are not supported; submit each part by itself".to_owned()
                }
                Some((before, after)) if word.starts_with("//") => {
                    format!("start the comment with #, like this: {before}# {}", after[2..].trim_start())
                }
                _ => "start a comment with #, and put quotes around a value that has spaces".to_owned(),
            };
            return Err(at_line(&format!("error: Invalid directive found in batch script: {word}"), &fix));
        }
        all.options.extend(parsed.options);
    }
    Ok(all)
}

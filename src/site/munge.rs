//! Proving who is asking with MUNGE. A credential carries the hash of one request, and is good for no other.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::model::{Error, Result};

pub const MAX_CREDENTIAL_BYTES: usize = 1_024;

fn seal(request: &[u8]) -> String {
    format!("coreyear {}", BASE64_STANDARD.encode(Sha256::digest(request)))
}

fn run(program: &str, socket: Option<&Path>, options: &[&str], input: &str, help: &str) -> Result<String> {
    let failed = |why: String| Error::input(format!("{program} failed: {}", why.trim()), help);
    let mut command = Command::new(program);
    command.args(options).args(socket.into_iter().flat_map(|socket| [Path::new("--socket"), socket]));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| failed(error.to_string()))?;
    // If it has already failed, its own message says more than the broken pipe.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(failed(text(&output.stderr))) }
}

pub fn encode(socket: Option<&Path>, request: &[u8]) -> Result<String> {
    Ok(run("munge", socket, &[], &seal(request), "start munged, or set COREYEAR_TOKEN to a token")?.trim().to_owned())
}

/// The uid and gid of whoever made the credential for this request.
pub fn decode(socket: Option<&Path>, credential: &str, request: &[u8]) -> Option<(u32, u32)> {
    // The caller learns only that it was refused, so clocks that differ or a munged that is down must show here.
    let help = "both hosts need munged running, the same key, and clocks within five minutes of each other";
    let text = run("unmunge", socket, &["--keys", "UID,GID"], credential, help)
        .inspect_err(|why| tracing::warn!("a MUNGE credential was refused: {why}"))
        .ok()?;
    let (facts, _) = text.split_once("\n\n").filter(|(_, payload)| *payload == seal(request))?;
    // Each line is like `UID:  alice (1000)`.
    let id = |key: &str| {
        facts.lines().find_map(|line| line.strip_prefix(key))?.strip_suffix(')')?.rsplit_once('(')?.1.parse().ok()
    };
    id("UID:").zip(id("GID:"))
}

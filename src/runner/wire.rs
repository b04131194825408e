//! Messages over Unix sockets: a length, JSON, and perhaps some open files.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use sendfd::{RecvWithFd, SendWithFd};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_SOCKET_PATH_BYTES: usize = 100;

pub fn send(mut stream: &UnixStream, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = (bytes.len() as u32 - 4).to_le_bytes();
    bytes[..4].copy_from_slice(&length);
    let numbers: Vec<_> = files.iter().map(AsRawFd::as_raw_fd).collect();
    let sent = if files.is_empty() { 0 } else { stream.send_with_fd(&bytes, &numbers)? };
    stream.write_all(&bytes[sent..])
}

pub fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut numbers) = ([0; 4], [0; 4]);
    let (read, count) = stream.recv_with_fd(&mut length, &mut numbers)?;
    // SAFETY: the kernel has just made these descriptors for this process, and nothing else holds them.
    let files: Vec<OwnedFd> = numbers[..count].iter().map(|number| unsafe { OwnedFd::from_raw_fd(*number) }).collect();
    files.iter().try_for_each(|file| fcntl(file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop))?;
    stream.read_exact(&mut length[read..])?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes)?, files))
}

/// Binds or connects to a socket whose path may be longer than a socket's address can hold.
pub fn at_socket<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(directory), Some(name), true) =
        (path.parent(), path.file_name(), path.as_os_str().len() > MAX_SOCKET_PATH_BYTES)
    else {
        return act(path);
    };
    let directory = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(directory)?;
    act(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    at_socket(path, |path| UnixStream::connect(path))
}

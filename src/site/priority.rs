//! Giving way to the scheduler.

/// For work that someone waits for, for an import beside the service, and for work that can always wait.
pub const QUERY: i32 = 5;
pub const IMPORT: i32 = 10;
pub const LOWEST: i32 = 19;

/// A thread's id names that thread alone, and 0 the calling one. The threads that it starts later inherit it.
pub fn lower(id: u32, niceness: i32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, id, niceness) };
}

//! What a forked child must not take over from its parent.
//!
//! A child gets copies of all our values and sockets, but none of our threads. So a value that
//! relies on a thread keeps a [`Generation`], and our sockets are disconnected in the child.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::io::DupFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// Why CANN would refuse a child's call.
pub const CALL_IN_CHILD: &str = "the runtime is called in a forked process, whose parent had \
    already started it (fork before the first call, or run a new program with exec)";

/// How many forks lie between the first process that ran this code and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);
/// The inode of the last socket of ours that had each descriptor. A child can take no lock, so this
/// is a plain array. An entry outlives its socket, but then no longer matches the descriptor.
static INODES: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; _];
/// How many entries of [`INODES`] may be in use.
static USED: AtomicUsize = AtomicUsize::new(0);

/// Remembers in which process a value was created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    /// The generation of this process.
    pub fn current() -> Self {
        watch_for_forks();
        Self(FORKS.load(Relaxed))
    }

    /// Whether the value was created by an ancestor of this process, and copied by a fork.
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// Keeps forked children from holding `socket` open, so that its peer sees this process end.
pub(crate) fn disconnect_in_children(socket: impl AsFd) {
    watch_for_forks();
    let descriptor = socket.as_fd().as_raw_fd();
    if let Some((entry, inode)) = INODES.get(descriptor as usize).zip(socket_inode(descriptor)) {
        entry.store(inode, Relaxed);
        USED.fetch_max(descriptor as usize + 1, Relaxed);
    }
}

fn socket_inode(descriptor: RawFd) -> Option<u64> {
    // SAFETY: the file is only inspected, which fails harmlessly if it is not open, and never closed.
    let metadata = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }).metadata().ok()?;
    metadata.file_type().is_socket().then(|| metadata.ino())
}

fn watch_for_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> i32;
    }
    static INSTALLED: Once = Once::new();
    // SAFETY: the handler neither allocates nor locks, as a child of several threads must not.
    INSTALLED.call_once(|| _ = unsafe { pthread_atfork(None, None, Some(start_child)) });
}

/// Replaces each socket of ours by one that is not connected. Closing it would not do, since the
/// value that owns it would later use or close whichever file had got its number.
extern "C" fn start_child() {
    FORKS.fetch_add(1, Relaxed);
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    let Ok(unconnected) = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None) else {
        return;
    };
    for (descriptor, entry) in (0..).zip(&INODES[..USED.load(Relaxed)]) {
        let inode = entry.load(Relaxed);
        if inode != 0 && socket_inode(descriptor) == Some(inode) {
            // SAFETY: the descriptor is open and ours, and stays open for its owner.
            let mut socket = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(descriptor) });
            let _ = rustix::io::dup3(&unconnected, &mut socket, DupFlags::CLOEXEC);
        }
    }
}

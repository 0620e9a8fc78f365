//! Sockets between the processes of a job, and the lines of JSON that pass over them.
//!
//! A forked child keeps none of them open, so a peer sees a process end even if its children live.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fork::disconnect_in_children;

/// A Unix or TCP connection. One type serves both, since their system calls are the same.
pub type Socket = UnixStream;

/// Where a process listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// An abstract Unix socket. It has no file, so even a killed process leaves nothing behind.
    Local(String),
    Tcp(SocketAddr),
}

/// Returns 128 random bits in hex, for use as a token or an unguessable name.
pub fn secret() -> String {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .expect("Linux has 16 random bytes");
    format!("{:032x}", u128::from_le_bytes(bytes))
}

impl Address {
    pub fn new_local() -> Self {
        Self::Local(format!("aicpu-{}", secret()))
    }

    /// The inverse of `Display`.
    pub fn parse(text: &str) -> Option<Self> {
        let local = text.strip_prefix('@').map(|name| Self::Local(name.into()));
        local.or_else(|| text.parse().ok().map(Self::Tcp))
    }

    /// Starts listening. Also returns the actual address, in which the system has replaced port 0.
    pub fn listen(&self) -> io::Result<(Listener, Self)> {
        match self {
            Self::Local(name) => {
                let listener =
                    UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
                Ok((Listener::new(listener.into()), self.clone()))
            }
            Self::Tcp(address) => {
                let listener = TcpListener::bind(address)?;
                let address = Self::Tcp(listener.local_addr()?);
                Ok((Listener::new(listener.into()), address))
            }
        }
    }

    pub fn connect(&self, limit: Duration) -> io::Result<Socket> {
        configure(match self {
            Self::Local(name) => {
                UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?)?.into()
            }
            Self::Tcp(address) => TcpStream::connect_timeout(address, limit)?.into(),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(name) => write!(f, "@{name}"),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// Sets up a new connection. An abstract socket has no file permissions, so both ends check that
/// the other belongs to the same user.
fn configure(socket: OwnedFd) -> io::Result<Socket> {
    disconnect_in_children(&socket);
    if rustix::net::getsockname(&socket)?.address_family() != AddressFamily::UNIX {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
    } else if sockopt::socket_peercred(&socket)?.uid != rustix::process::geteuid() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    let socket = Socket::from(socket);
    // An accepted socket may have inherited its listener's timeout.
    socket.set_read_timeout(None).map(|()| socket)
}

/// Returns a second descriptor of a connection.
pub fn duplicate(socket: &Socket) -> io::Result<Socket> {
    socket.try_clone().inspect(|copy| disconnect_in_children(copy))
}

/// Returns the network interface of this end of `socket`, or `None` if it is a local one.
pub fn interface(socket: &Socket) -> Option<IpAddr> {
    SocketAddr::try_from(rustix::net::getsockname(socket).ok()?).ok().map(|own| own.ip())
}

pub struct Listener(OwnedFd);

impl Listener {
    fn new(socket: OwnedFd) -> Self {
        disconnect_in_children(&socket);
        Self(socket)
    }

    /// Waits for the next connection. Returns `None` after `limit`, or if the connection is
    /// refused.
    pub fn accept(&self, limit: Duration) -> Option<Socket> {
        sockopt::set_socket_timeout(&self.0, Timeout::Recv, Some(limit)).ok()?;
        match rustix::net::accept_with(&self.0, SocketFlags::CLOEXEC) {
            Ok(socket) => configure(socket).ok(),
            Err(rustix::io::Errno::AGAIN) => None,
            // After an error such as running out of descriptors, retrying at once would spin.
            Err(_) => {
                std::thread::sleep(limit);
                None
            }
        }
    }
}

/// Encodes a message as one line of JSON.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("our messages have only string keys");
    line.push(b'\n');
    line
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&line(message))
}

/// Reads and decodes one line of at most `limit` bytes.
pub fn receive<T: DeserializeOwned>(from: &mut impl BufRead, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    if from.take(limit).read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
    }
    Ok(serde_json::from_slice(&line)?)
}

//! What the broker protocols share: addresses, TLS, a socket with keep-alives, and the loops that read it.

mod address;
mod client;
mod tls;
mod transport;

pub use address::{InvalidUrl, Node, Secret, percent_decode, split_login};
pub use client::{CLOSE_TIMEOUT, Failure, first_usable, read_until, read_within, time_to_send};
pub use tls::{Acceptor, Dialer, Socket, TlsFiles};
pub use transport::Transport;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {0}")]
    Unreachable(String),
    #[error("{0}")]
    Tls(String),
    #[error("the connection was lost: {0}")]
    Lost(std::io::Error),
    #[error("the broker did not answer for {0} seconds")]
    Silent(u64),
}

use std::io;

/// Bytes that do not follow the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// The broker's reason for closing a channel or a connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{code} {text}")]
pub struct Closed {
    pub code: u16,
    pub text: String,
}

impl Closed {
    pub const FORCED: u16 = 320;
    pub const ACCESS_REFUSED: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const LOCKED: u16 = 405;
    pub const NOT_ALLOWED: u16 = 530;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {0}")]
    Unreachable(String),
    #[error("{0}")]
    Tls(String),
    #[error("the broker refused the login")]
    Login,
    #[error("the broker does not offer {wanted} login, only {offered}")]
    Mechanism { wanted: &'static str, offered: String },
    #[error("the broker closed the connection: {0}")]
    ConnectionClosed(Closed),
    #[error("the broker closed the channel: {0}")]
    ChannelClosed(Closed),
    #[error("the connection was lost: {0}")]
    Lost(io::Error),
    #[error("the broker did not answer for {0} seconds")]
    Silent(u64),
    #[error("the broker sent a {0}")]
    Malformed(Malformed),
    #[error("a {what} of {size} bytes is over the limit of {limit}")]
    TooLarge { what: &'static str, size: u64, limit: u64 },
}

impl Error {
    /// The reply code, if the broker closed only the channel.
    pub fn channel_code(&self) -> Option<u16> {
        match self {
            Self::ChannelClosed(closed) => Some(closed.code),
            _ => None,
        }
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

use lazaret_net::{Failure, Node};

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
    #[error(transparent)]
    Net(#[from] lazaret_net::Error),
    #[error("the broker refused the login")]
    Login,
    #[error("the broker does not offer {wanted} login, only {offered}")]
    Mechanism { wanted: &'static str, offered: String },
    #[error("the broker closed the connection: {0}")]
    ConnectionClosed(Closed),
    #[error("the broker closed the channel: {0}")]
    ChannelClosed(Closed),
    #[error("the broker sent a {0}")]
    Malformed(Malformed),
    #[error("a {what} of {size} bytes is over the limit of {limit}")]
    TooLarge { what: &'static str, size: u64, limit: u64 },
}

impl Error {
    pub fn silent(waited: std::time::Duration) -> Self {
        lazaret_net::Error::Silent(waited.as_secs()).into()
    }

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

impl Failure for Error {
    fn against(&self, node: &Node) -> Option<String> {
        match self {
            Self::Net(cause) => cause.against(node),
            Self::Malformed(_) => Some(format!("{node}: what answers there does not speak AMQP 0-9-1")),
            // A node that is starting or stopping; another may be well.
            Self::ConnectionClosed(closed) if closed.code != Closed::NOT_ALLOWED => {
                Some(format!("{node}: {closed}"))
            }
            _ => None,
        }
    }
}

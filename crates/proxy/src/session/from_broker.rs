//! What the broker sends.

use lazaret_amqp::frame::Kind;
use lazaret_amqp::passing::{Method, Piece};

use super::{Phase, Session, Side};
use crate::channel::{Announcement, Loss};

impl Session {
    pub(super) fn take_from_broker(&mut self, piece: Piece<'_>) {
        let written = self.link.to_client.len();
        let is_dismissed = self.is_dismissed();
        let passes = match piece.kind {
            Some(Kind::Method) => {
                self.on_broker_method(Method::parse(piece.payload).unwrap_or(Method::Other), piece)
            }
            Some(Kind::Header) => {
                self.on_channel(piece.channel, |channel, link| channel.on_header(piece, link)).is_none()
            }
            Some(Kind::Body) => {
                self.on_channel(piece.channel, |channel, link| channel.on_body(piece, link)).is_none()
            }
            Some(Kind::Heartbeat) | None => true,
        };
        if is_dismissed {
            // After a close, a client may be sent nothing.
            self.link.to_client.truncate(written);
        } else if passes {
            self.link.to_client.extend_from_slice(piece.raw);
        }
    }

    /// Whether the frame passes as it is.
    fn on_broker_method(&mut self, method: Method<'_>, piece: Piece<'_>) -> bool {
        let id = piece.channel;
        match method {
            Method::OpenOk if self.phase == Phase::Opening => self.phase = Phase::Open,
            Method::Close(_) | Method::CloseOk if self.is_dismissed() => {
                self.lose_broker();
                self.end(Side::Client);
            }
            Method::Close(_) => {
                self.lose_broker();
                self.phase = Phase::Closing;
            }
            // If both sides closed at once, the client may have opened the number again already.
            Method::CloseChannelOk if self.channels.get(&id).is_some_and(|channel| channel.is_closing()) => {
                self.channels.remove(&id);
            }
            _ => {
                let passes = self.on_channel(id, |channel, link| {
                    match method {
                        Method::Deliver { consumer, tag, redelivered, exchange, key } => {
                            channel.on_delivery(
                                piece.raw,
                                Announcement { consumer, tag, redelivered, exchange, key },
                                link,
                            );
                            return false;
                        }
                        Method::CancelOk { tag } => return channel.on_cancel_ok(tag),
                        Method::TransactionOk => return channel.on_transaction_ok(link),
                        Method::Return => channel.on_return(),
                        Method::Queue { name } => channel.last_queue = name.into(),
                        Method::ConsumeOk { tag } => channel.on_consume_ok(tag),
                        Method::Cancel { tag, .. } => channel.on_cancel(tag, link),
                        Method::GetEmpty => channel.on_get_empty(),
                        Method::CloseChannel(farewell) => {
                            channel.abandon(Loss::by_broker(farewell), link);
                            channel.forget_debts();
                        }
                        _ => {}
                    }
                    true
                });
                return passes.unwrap_or(true);
            }
        }
        true
    }
}

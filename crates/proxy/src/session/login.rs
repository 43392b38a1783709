//! Logins pass to the broker as they are, unless the guard's own standing with the broker would be lent to them.

use lazaret_amqp::Table;
use lazaret_core::text;

const LONGEST_NAME: usize = 100;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Gate {
    /// The broker sees the guard's certificate.
    pub(crate) has_certificate: bool,
    /// The broker sees a connection from its own machine, and the client is elsewhere.
    pub(crate) seems_local: bool,
}

impl Gate {
    pub(super) fn refusal(self, mechanism: &[u8], response: &[u8]) -> Option<&'static str> {
        let user = match &mechanism.to_ascii_uppercase()[..] {
            b"EXTERNAL" if self.has_certificate => {
                return Some(
                    "ACCESS_REFUSED - a login by certificate cannot pass the guard; use a password or a token",
                );
            }
            b"ANONYMOUS" => Some(&b"guest"[..]),
            b"PLAIN" => response.split(|byte| *byte == 0).nth(1),
            b"AMQPLAIN" => Table(response).get("LOGIN").and_then(|login| login.bytes()),
            _ => Some(response),
        };
        (self.seems_local && user.is_none_or(|user| user == b"guest"))
            .then_some("ACCESS_REFUSED - user 'guest' can only connect via localhost")
    }
}

pub(super) fn client_name(properties: Table<'_>) -> String {
    let name = ["connection_name", "product"].into_iter().find_map(|name| properties.get(name)?.bytes());
    text::shorten(&text::from_bytes(name.unwrap_or(b"unnamed")), LONGEST_NAME).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_from_another_machine_does_not_pass_for_local() {
        let (far, near) = (
            Gate { has_certificate: false, seems_local: true },
            Gate { has_certificate: false, seems_local: false },
        );
        let guests: [(&[u8], &[u8]); 3] =
            [(b"PLAIN", b"\0guest\0x"), (b"AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest"), (b"ANONYMOUS", b"")];
        for (mechanism, response) in guests {
            assert!(
                far.refusal(mechanism, response).is_some() && near.refusal(mechanism, response).is_none()
            );
        }
        assert_eq!(far.refusal(b"PLAIN", b"\0shop\0guest"), None);
    }
}

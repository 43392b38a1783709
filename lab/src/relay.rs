//! A TCP relay on loopback that can change, hold back or cut what passes through it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Relays to `server` for as long as the process lives, and gives the port. `edit` sees each piece of
/// each connection, and may change it. If it returns false, that connection is cut.
pub fn start(server: &str, edit: impl Fn(Direction, &mut Vec<u8>) -> bool + Send + Sync + 'static) -> u16 {
    let edit = Arc::new(edit);
    start_each(server, move || {
        let edit = edit.clone();
        move |direction, piece: &mut Vec<u8>| edit(direction, piece)
    })
}

/// As [`start`], with an `edit` of its own for each connection.
pub fn start_each<E: Fn(Direction, &mut Vec<u8>) -> bool + Send + Sync + 'static>(
    server: &str,
    new_edit: impl Fn() -> E + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, server) = (listener.local_addr().unwrap().port(), server.to_owned());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(upstream) = TcpStream::connect(&server) else { continue };
            let edit = Arc::new(new_edit());
            for (direction, from, to) in
                [(Direction::ToServer, &client, &upstream), (Direction::ToClient, &upstream, &client)]
            {
                let (mut from, mut to, edit) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), edit.clone());
                let _ = to.set_nodelay(true);
                std::thread::spawn(move || {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        let mut piece = buffer[..length].to_vec();
                        if !edit(direction, &mut piece) || to.write_all(&piece).is_err() {
                            break;
                        }
                    }
                    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                });
            }
        }
    });
    port
}

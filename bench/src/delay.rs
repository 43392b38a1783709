//! A relay on loopback that stands for a network with a long round trip.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Reads that are on their way at once. They are enough that the delay does not limit the bandwidth.
const IN_FLIGHT: usize = 1000;

fn forward(mut from: TcpStream, mut to: TcpStream) {
    let (sender, receiver) = sync_channel::<(Instant, Vec<u8>)>(IN_FLIGHT);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + ROUND_TRIP / 2, buffer[..length].into())).is_ok()
        {}
    });
    std::thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = receiver.iter().try_for_each(|(due, piece)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// The same URL, by way of a relay that lasts as long as the process. Its server is on 127.0.0.1.
pub(crate) fn delayed(url: &str) -> String {
    const HOST: &str = "127.0.0.1:";
    let (start, rest) = url.split_once(HOST).unwrap();
    let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (listener, server) = (TcpListener::bind(format!("{HOST}0")).unwrap(), format!("{HOST}{port}"));
    let relayed = format!("{start}{}{path}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(upstream) = TcpStream::connect(&server) else { continue };
            forward(client.try_clone().unwrap(), upstream.try_clone().unwrap());
            forward(upstream, client);
        }
    });
    relayed
}

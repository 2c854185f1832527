//! memcached on loopback, and a load for it.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rperf_tests::{Run, Running, wait_until};

pub const PACKAGES: &[&str] = &["libevent-2.1-7", "libsasl2-2"];

const CLIENTS: u32 = 8;
const REQUESTS_AT_ONCE: u32 = 32;

#[derive(Clone, Copy)]
pub struct Requests {
    pub keys: u32,
    /// One request in this many is a write.
    pub write_every: u32,
}

pub const MOSTLY_READS: Requests = Requests { keys: 10_000, write_every: 10 };

pub struct Memcached {
    server: Running,
    port: u16,
}

impl Memcached {
    pub fn start() -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let program =
            crate::debian::unpacked_program(&xshell::Shell::new()?, "memcached")?.join("memcached");
        let server =
            super::command(program, &format!("-u nobody -l 127.0.0.1 -U 0 -t 4 -p {port}"))
                .start()?;
        wait_until("memcached", || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()))?;
        Ok(Self { server, port })
    }

    pub fn address(&self) -> (Ipv4Addr, u16) {
        (Ipv4Addr::LOCALHOST, self.port)
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// Returns how many requests were answered in a second.
    pub fn load(&self, requests: Requests, time: Duration) -> Result<f64> {
        let port = self.port;
        let answered = std::thread::scope(|threads| {
            let start = |index| threads.spawn(move || client(port, requests, time, index << 24));
            let clients = Vec::from_iter((0..CLIENTS).map(start));
            clients.into_iter().map(|it| it.join().expect("a client panicked")).sum::<Result<f64>>()
        })?;
        Ok(answered / time.as_secs_f64())
    }
}

fn client(port: u16, requests: Requests, time: Duration, mut count: u32) -> Result<f64> {
    let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let mut replies = BufReader::new(connection.try_clone()?).lines();
    let mut request = |_| {
        count = count.wrapping_add(1);
        let key = (count.wrapping_mul(0x9e37_79b9) >> 8) % requests.keys;
        match count % requests.write_every {
            0 => format!("set key{key} 0 0 5\r\nhello\r\n"),
            _ => format!("get key{key}\r\n"),
        }
    };
    let (start, mut answered) = (Instant::now(), 0.0);
    while start.elapsed() < time {
        connection
            .write_all((0..REQUESTS_AT_ONCE).map(&mut request).collect::<String>().as_bytes())?;
        let mut unanswered = REQUESTS_AT_ONCE;
        while unanswered > 0 {
            let reply = replies.next().context("memcached hung up")??;
            ensure!(!reply.contains("ERROR"), "memcached said {reply}");
            unanswered -= u32::from(reply == "STORED" || reply == "END");
        }
        answered += f64::from(REQUESTS_AT_ONCE);
    }
    Ok(answered)
}

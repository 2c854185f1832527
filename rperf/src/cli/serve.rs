//! The flags of `rperf serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;

use super::block_on;
use super::top::WatchArgs;
use crate::exit::Status;
use crate::live::serve;
use crate::live::watch::Analyses;
use crate::reports::lock::Options;

const PORT: u16 = 9478;

#[derive(clap::Args)]
#[command(mut_arg("no_lock_owner", |arg| arg.hide(true)), next_help_heading = "Serving")]
#[command(mut_arg("duration", |arg| arg.short('d')))]
pub struct Args {
    /// A port on loopback, or an address and a port, such as 0.0.0.0:9478
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9478", value_parser = address)]
    listen: SocketAddr,
    /// This many locks get series of their own, and the rest are summed as "(other)"
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(..=1000))]
    max_locks: u32,
    /// Also export core seconds by kind of cause, for each cgroup; costs what `rperf why` does
    #[arg(long)]
    causes: bool,
    /// Also export each port's request times, and slow requests' delay by kind of cause
    #[arg(long)]
    requests: bool,
    #[command(flatten)]
    watch: WatchArgs,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let (spec, options) = self.watch.request();
        // No metric names a holder, so looking for them would be cost without use.
        let options = Options { holders: false, hardware_counters: false, ..options };
        let wanted = Analyses { budget: self.causes, latency: self.requests, grouping: None };
        block_on(serve::run(spec, options, self.listen, self.max_locks as usize, wanted))
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let plain = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
    if let Some(port) = plain.strip_prefix(':').filter(|port| port.parse::<u16>().is_ok()) {
        return Err(format!("say 127.0.0.1:{port} for this machine, or 0.0.0.0:{port} for all"));
    }
    (plain.parse().ok())
        .or(plain.parse().ok().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)))
        .or(plain.parse().ok().map(|ip: IpAddr| SocketAddr::new(ip, PORT)))
        .ok_or_else(|| {
            "give a port, or an IP address and a port: 9478, 10.0.0.5:9478, [::1]:9478".into()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_explicit_address_leaves_loopback() {
        for text in ["9478", " LocalHost:9478", "127.0.0.1", "localhost"] {
            assert_eq!(address(text).unwrap().to_string(), "127.0.0.1:9478");
        }
        assert_eq!(address("[::]:80").unwrap().to_string(), "[::]:80");
        for text in [":9478", "", "70000", "example:1"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}

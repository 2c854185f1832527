//! Requests that the target served, and calls that it made, as its sockets show them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// Whether sockets were watched. If not, the lack of requests tells nothing.
    pub is_observed: bool,
    pub listeners: Vec<Listener>,
    pub peers: Vec<Peer>,
    /// In order of arrival. All that overlap a complete window of the schedule are here.
    #[serde(skip)]
    pub served: Vec<Exchange>,
    /// On connections that the target opened, likewise.
    #[serde(skip)]
    pub calls: Vec<Exchange>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listener {
    /// Such as `0.0.0.0:80`, or a unix socket's path.
    pub address: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub address: String,
    /// Its process, if that is on this machine.
    pub pid: Option<u32>,
    pub process: Option<String>,
}

/// A request from its arrival to its reply, or a call from its sending to its answer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Exchange {
    /// The index of its listener or peer.
    pub endpoint: u32,
    /// Equal for the exchanges of one connection.
    pub connection: u64,
    pub start: u64,
    /// The window's end, if it was still open then.
    pub end: u64,
    /// When the target first read the request or the answer, and on which thread. Zero if never.
    pub read_at: u64,
    pub reader: u32,
    /// The thread that sent the reply or the call. Zero if none did.
    pub sender: u32,
    /// The target wrote to the connection more than once in this exchange, with Nagle's rule on.
    pub is_split_under_nagle: bool,
}

//! Requests and calls, timed from what happens on the target's sockets.

mod events;
mod exchanges;
mod open_files;
mod sock;
mod tables;

//! The probes of sockets.

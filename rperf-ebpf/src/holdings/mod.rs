//! The probes of holdings.

//! The names of objects, and debug info as it is shipped.

//! Real servers under load, beside their own instruments.

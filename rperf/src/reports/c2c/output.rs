//! A c2c report in each format.

//! The flags that choose how a c2c report is shown.

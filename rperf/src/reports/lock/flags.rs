//! The flags that choose how a lock report is shown.

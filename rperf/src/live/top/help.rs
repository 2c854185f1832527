//! The keys, as `?` lists them and as the last line recalls them.

use super::state::State;

pub const KEYS: &str = "\
Up, Down, k, j     select a lock, or scroll its page; also PgUp, PgDn, Home and End
Enter, Right       open the lock's holders, waiters and histogram
Esc, Left          go back
s or >, <          sort by the next or the previous column
c                  show the callers of each holder and waiter
t                  switch between the last interval and the totals
z                  start the totals anew
p, Space           pause the screen; measuring goes on
Ctrl-L, Ctrl-Z     redraw; suspend
?, h               show these keys
q, Ctrl-C          quit, and print the totals";

/// What matters most comes first, since a narrow terminal cuts off the end.
pub fn reminder(state: &State) -> &'static str {
    match state.detail {
        _ if state.shows_help => "q quit  Esc back",
        Some(_) => "? keys  q quit  Esc back  Up/Down scroll  c callers  t totals  p pause",
        None => "? keys  q quit  Up/Down select  Enter open  s sort  t totals  p pause",
    }
}

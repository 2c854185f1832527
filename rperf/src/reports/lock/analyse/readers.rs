//! Of an rwlock's readers, only the last to leave wakes the writer. It may have held the lock for
//! no time at all, so no single reader is blamed.

use std::collections::BTreeSet;

use crate::reports::lock::report::Blame;
use crate::runtimes::native::handoff::is_read_unlock;
use crate::schema::Site;

const MOST_NAMED: usize = 3;

/// Gives the readers among `holders` one site. `are_all_readers` where the futex tells that.
pub fn blamed_together(mut holders: Vec<Blame>, are_all_readers: bool) -> Vec<Blame> {
    let is_reader = |holder: &&mut Blame| are_all_readers || is_read_unlock(&holder.site.stack);
    let readers: Vec<_> = holders.iter_mut().filter(is_reader).collect();
    let functions: BTreeSet<_> =
        readers.iter().flat_map(|it| it.site.function.as_deref()).collect();
    let named = Vec::from_iter(functions.into_iter().take(MOST_NAMED)).join(", ");
    let function = format!("(readers, such as {named})");
    for reader in readers {
        reader.site = Site { function: Some(function.clone()), ..Site::default() };
    }
    holders
}

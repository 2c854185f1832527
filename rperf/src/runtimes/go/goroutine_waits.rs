//! What a goroutine waits for, by the functions on its stack.

use super::waits::{self, has, has_of_runtime};
use crate::process::NamedFrame;
use crate::runtimes::native::waits::LockType;
use crate::runtimes::tasks::{Errand, WaitKind};
use crate::trace::Primitive::{
    self, Join, Pause, Poll, Pool, Request, Room, Signal, Stream, Timer,
};

/// What the reader can tell without names.
pub const UNKNOWN: WaitKind = WaitKind::new(Signal, "park");
pub const RECEIVE: WaitKind = WaitKind::new(Signal, "channel");
pub const SEND: WaitKind = WaitKind::new(Room, "channel");
pub const TIMER: WaitKind = WaitKind::new(Timer, "timer");
pub const SEMAPHORE: WaitKind = WaitKind {
    lock_type: Some(LockType::Semaphore),
    ..WaitKind::new(Primitive::Semaphore, "semaphore")
};

const IDLE: WaitKind = WaitKind::new(Pool, "pool");
const COLLECTOR: WaitKind = WaitKind { object_offset: None, ..WaitKind::new(Pause, "pause") };
const CONNECTIONS: WaitKind =
    WaitKind { type_name: "connection pool", object_offset: None, ..SEMAPHORE };

/// The first entry with a function among a wait's library frames decides.
const BY_FUNCTION: [(&str, WaitKind); 12] = [
    ("net/http.(*Transport).getConn", CONNECTIONS),
    (
        "net/http.(*persistConn).roundTrip net/http.(*http2ClientConn).RoundTrip \
         net/http.(*http2ClientConn).roundTrip net/http.http2transportResponseBody.Read",
        WaitKind::new(Stream, "reply"),
    ),
    (
        "net/http.(*persistConn).readLoop net/http.(*persistConn).writeLoop \
         net/http.(*connReader).backgroundRead database/sql.(*DB).connectionOpener \
         database/sql.(*DB).connectionCleaner database/sql.(*Rows).awaitDone \
         database/sql.(*Tx).awaitDone os/signal.loop net/http.(*http2ClientConn).readLoop \
         net/http.(*http2clientStream).doRequest net/http.(*http2serverConn).serve",
        IDLE,
    ),
    (
        "poll.(*FD).Accept net/http.(*connReader).Read net/http.(*http2serverConn).readFrames",
        WaitKind::new(Request, "socket"),
    ),
    ("poll.(*pollDesc).waitWrite", WaitKind::new(Room, "socket")),
    ("os.(*File).Read", WaitKind::new(Stream, "pipe")),
    ("net/http.(*persistConn).Read database/sql.withLock", WaitKind::new(Stream, "reply")),
    ("poll.runtime_pollWait", WaitKind::new(Poll, "socket")),
    ("time.Sleep", TIMER),
    ("sync.(*WaitGroup).Wait", WaitKind::new(Join, "wait group")),
    ("sync.(*Cond).Wait", WaitKind::new(Signal, "condvar")),
    ("semaphore.(*Weighted).Acquire", WaitKind { object_offset: None, ..SEMAPHORE }),
];

pub fn errand(functions: &[String]) -> Option<Errand> {
    let has_part = |part: &str| functions.iter().any(|function| function.contains(part));
    if has_part("runtime.gcAssistAlloc") {
        Some(Errand::Assisting)
    } else {
        (has_part("Mutex).lockSlow") || has_part("Mutex).unlockSlow")).then_some(Errand::Locking)
    }
}

pub fn interpret(frames: &mut [NamedFrame], read: WaitKind) -> WaitKind {
    let is_runtimes_own = frames.iter().all(|named| named.is_runtime);
    let lock = waits::of_goroutine(frames);
    // A program may wrap the connections that it gives to a library.
    let is_library =
        |it: &&NamedFrame| it.is_runtime || it.is_library || it.frame.function.ends_with(").Read");
    let library = &frames[..frames.iter().take_while(is_library).count()];
    let has_any = |functions: &str| functions.split_ascii_whitespace().any(|it| has(library, it));
    if read.is_probed {
        // The uprobes' waits come with the lock's own address.
        read
    } else if is_runtimes_own {
        IDLE
    } else if has_of_runtime(library, "systemstack_switch gcParkAssist gcStart gcMarkDone GC") {
        // A goroutine that waits on its thread's own stack is working for the collector.
        COLLECTOR
    } else if let Some(lock) = lock {
        let kind = WaitKind::lock(lock.lock_type, lock.lock_type.name());
        WaitKind { object_offset: Some(lock.offset as u8), is_probed: true, ..kind }
    } else if read != UNKNOWN && has_any("database/sql.(*DB).conn") {
        CONNECTIONS
    } else {
        let known = BY_FUNCTION.iter().find(|(functions, _)| has_any(functions));
        known.map_or(read, |(_, kind)| *kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    fn kind_of(stack: &str, read: WaitKind) -> (Primitive, &'static str) {
        let named = |function: &str| NamedFrame {
            is_runtime: ["runtime.", "sync.", "internal/"]
                .iter()
                .any(|it| function.starts_with(it)),
            is_library: !function.starts_with("main."),
            ..bare_frame(function.into(), None)
        };
        let kind = interpret(&mut Vec::from_iter(stack.split(' ').map(named)), read);
        (kind.primitive, kind.type_name)
    }

    #[test]
    fn only_a_sampled_wait_points_inside_its_lock() {
        let named = |function: &str| NamedFrame {
            is_runtime: function.starts_with("sync."),
            ..bare_frame(function.into(), None)
        };
        let offset = |read| {
            interpret(&mut ["sync.(*RWMutex).RLock", "main.get"].map(named), read).object_offset
        };
        let probed = WaitKind { is_probed: true, ..WaitKind::lock(LockType::Read, "rwlock:R") };
        assert_eq!([UNKNOWN, probed].map(offset), [Some(12), Some(0)]);
    }

    #[test]
    fn only_the_library_calls_under_the_programs_last_frame_count() {
        let pool = "runtime.selectgo database/sql.(*DB).conn database/sql.(*DB).query main.load";
        assert_eq!(kind_of(pool, RECEIVE), (Primitive::Semaphore, "connection pool"));
        let dial = "runtime.chanrecv main.dial database/sql.(*DB).conn main.load";
        assert_eq!(kind_of(dial, RECEIVE), (Signal, "channel"));
        let read = "internal/poll.runtime_pollWait net.(*conn).Read";
        assert_eq!(kind_of(&format!("{read} main.serve"), UNKNOWN).0, Poll);
        assert_eq!(kind_of(&format!("{read} net/http.(*connReader).Read"), UNKNOWN).0, Request);
        let wrapped = format!("{read} main.(*timedConn).Read net/http.(*persistConn).readLoop");
        assert_eq!(kind_of(&wrapped, UNKNOWN).0, Pool);
        let frames = format!("{read} net/http.(*http2serverConn).readFrames");
        assert_eq!(kind_of(&frames, UNKNOWN).0, Request);
        let call = "runtime.selectgo net/http.(*http2ClientConn).RoundTrip main.fetch";
        assert_eq!(kind_of(call, RECEIVE), (Stream, "reply"));
        assert_eq!(kind_of("runtime.gopark runtime.bgsweep runtime.goexit", UNKNOWN).0, Pool);
        assert_eq!(kind_of("runtime.gcParkAssist runtime.mallocgc main.grow", UNKNOWN).0, Pause);
    }
}

//! `holders_in_rust MODE`: as holders.c, with the standard library's locks.

use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread::{park, scope, sleep, spawn};
use std::time::Duration;

static CACHE: Mutex<u64> = Mutex::new(0);
static OTHER: Mutex<u64> = Mutex::new(0);
static TABLE: RwLock<u64> = RwLock::new(0);

fn pause(microseconds: u64) {
    sleep(Duration::from_micros(microseconds));
}

#[inline(never)]
fn hold_long() {
    let mut held = CACHE.lock().unwrap(); // long takes
    pause(6000);
    *held += 1;
} // long releases

#[inline(never)]
fn hold_short() {
    let mut held = CACHE.lock().unwrap();
    pause(2000);
    *held += 2;
}

#[inline(never)]
fn write_table() {
    let _held = TABLE.write().unwrap();
    pause(4000);
}

#[inline(never)]
fn read_table() {
    let _held = TABLE.read().unwrap();
    pause(500);
}

#[inline(never)]
fn cross(first: &Mutex<u64>, second: &Mutex<u64>) {
    let held = first.lock().unwrap();
    pause(100_000);
    *second.lock().unwrap() += *held;
}

fn idle(index: u32) {
    let (_sender, receiver) = mpsc::channel::<()>();
    match index % 4 {
        0 => drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())),
        1 => receiver.recv().unwrap(),
        2 => drop(Barrier::new(2).wait()),
        _ => park(),
    }
}

fn work(mode: &str, index: u32) {
    for _ in 0..20 {
        match (mode, index % 2) {
            ("deadlock", 0) => cross(&CACHE, &OTHER),
            ("deadlock", _) => cross(&OTHER, &CACHE),
            ("rwlock", 0) => write_table(),
            ("rwlock", _) => read_table(),
            _ => {
                hold_long();
                pause(100);
                hold_short();
            }
        }
        pause(if mode == "rwlock" { 1500 } else { 100 });
    }
}

fn main() {
    let mode = &std::env::args().nth(1).unwrap();
    // Threads that start together meet on the locks of malloc and of the loader.
    for index in 0..32 {
        spawn(move || idle(index));
        pause(3000);
    }
    let workers = [("alone", 1), ("deadlock", 2)].iter().find(|known| known.0 == mode).map_or(4, |known| known.1);
    scope(|threads| {
        for index in 0..workers {
            threads.spawn(move || work(mode, index));
            pause(3000);
        }
    });
}

//! Real programs, built and run, that print the addresses of things whose names are known.

mod debug_files;
pub mod hostile;
mod names;
mod objects;
mod processes;

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rperf_common::user_stack::UserRegisters;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Symbols;
use crate::process::{Code, Data, LATEST, Processes};
use crate::runtimes::native::{frames::symbol_frame, library::is_runtime_library};
use crate::targets::Scope;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/symbols");

/// A folder to build in, where `$FIXTURES` holds the sources.
pub struct Workshop(TempDir);

impl Workshop {
    pub fn new(commands: &str) -> Self {
        let workshop = Self(TempDir::new().unwrap());
        workshop.shell(commands);
        workshop
    }

    pub fn shell(&self, commands: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", commands]).env("FIXTURES", FIXTURES).current_dir(&self.0);
        assert!(shell.status().unwrap().success(), "{commands}");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Watches `command` from before its exec until it has printed everything.
    fn start(&self, command: &str) -> Run {
        Run::start(self.0.path(), command)
    }

    /// Nothing is looked up until the process has gone.
    fn run(&self, command: &str) -> Run {
        let mut run = self.start(command);
        run.finish();
        run
    }
}

struct Run {
    processes: Processes,
    symbols: Symbols,
    pid: u32,
    lines: Vec<Vec<String>>,
    child: Child,
    runtime: Runtime,
}

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap()
}

impl Run {
    fn start(folder: &Path, command: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read gate; exec {command}")]).current_dir(folder);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let processes = runtime.block_on(async { Processes::watch(&Scope::Command(child.id())) });
        child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let lines = lines.take_while(|line| !line.starts_with("done"));
        let lines = lines.map(|line| line.split(' ').map(String::from).collect()).collect();
        Self {
            processes: processes.unwrap(),
            symbols: Symbols::default(),
            pid: child.id(),
            lines,
            child,
            runtime,
        }
    }

    fn symbols(&mut self) -> &mut Symbols {
        self.symbols.update(self.processes.snapshot());
        &mut self.symbols
    }

    fn finish(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    fn lines(&self, kind: &str) -> Vec<Vec<String>> {
        let lines = self.lines.iter().filter(|line| line[0] == kind);
        let lines: Vec<_> = lines.map(|line| line[1..].to_vec()).collect();
        assert!(!lines.is_empty(), "the program printed no {kind}");
        lines
    }

    fn data(&mut self, kind: &str) -> Data {
        self.processes.data_at(self.pid, LATEST, hex(&self.lines(kind)[0][0]))
    }

    fn name(&mut self, kind: &str) -> Option<String> {
        let data = self.data(kind);
        self.symbols().variable(&data).map(|variable| variable.name())
    }

    fn stack(&mut self) -> Vec<Code> {
        let words: Vec<_> = self.lines("stack")[0].iter().map(|word| hex(word)).collect();
        let registers = UserRegisters { ip: words[0], sp: words[1], fp: words[2], lr: words[3] };
        self.processes.unwind(
            self.pid,
            LATEST,
            registers,
            bytemuck::cast_slice(&words[4..]),
            is_runtime_library,
        )
    }

    fn functions(&mut self) -> Vec<String> {
        let stack = self.stack();
        self.site(&stack).stack
    }

    fn site(&mut self, stack: &[Code]) -> crate::schema::Site {
        let frames: Vec<_> =
            stack.iter().flat_map(|code| self.symbols().frames(*code).to_vec()).collect();
        let own = frames.iter().position(|named| !named.is_runtime).unwrap_or(0);
        crate::schema::Site::at(
            &frames.into_iter().map(|named| named.frame).collect::<Vec<_>>(),
            own,
            None,
        )
    }

    fn warnings(&self) -> String {
        let mut header = crate::schema::Header::default();
        self.symbols.explain(&mut header);
        header.warnings.join("\n")
    }

    fn assert_variables(&mut self) {
        for line in self.lines("variable") {
            let data = self.processes.data_at(self.pid, LATEST, hex(&line[0]));
            let variable = self.symbols().variable(&data).expect(&line[1]);
            assert_eq!([variable.name(), variable.leaf().size.to_string()], line[1..]);
        }
    }

    /// For `names.c` with debug info.
    fn assert_fully_named(&mut self) {
        self.assert_variables();
        let stack = self.stack();
        assert_eq!(symbol_frame(&self.processes, stack[1]).frame.function, "outer");
        let data = self.data("variable");
        assert_eq!(self.processes.variable_symbol(&data).as_deref(), Some("stats"));
        let site = self.site(&stack[1..]);
        assert_eq!(site.stack[..3], ["inlined", "outer", "main"]);
        assert_eq!(site.source, Some(format!("names.c:{}", hex(&self.lines("line")[0][0]))));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

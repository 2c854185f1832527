//! Runs the user's command once, on some CPUs.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::future::pending;
use std::ops::ControlFlow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

use super::confinement;
use super::metric::Metric;
use super::plan::Request;
use super::report::Run;
use super::tail::Tail;
use crate::analysis;
use crate::exit::{Failure, Status};
use crate::kernel::child::Launch;
use crate::recorder::Recorder;
use crate::reports::why;
use crate::schema::Header;
use crate::targets::{End, Scope, Target, TargetSpec};
use crate::text::units::counted;
use crate::tracer::{self, Tracer};

const PLACEHOLDER: &[u8] = b"{n}";
const VARIABLE: &str = "RPERF_CPUS";
/// How much of the end of the output is kept: to search for the metric, or else to quote.
const SEARCHED_BYTES: usize = 16 << 20;
const QUOTED_BYTES: usize = 64 << 10;
const QUOTED_LINES: usize = 8;
/// Ctrl-C reaches the command too, which may be seen to end first.
const INTERRUPTED: Status = Status(128 + libc::SIGINT as u8);

/// A command that is ready to run, with what takes its output.
pub struct Invocation {
    spec: TargetSpec,
    /// "`make` on 2 CPUs"
    description: String,
    log: Arc<Tail>,
}

impl Invocation {
    pub fn of_command(request: &Request, cpus: Vec<u32>, input: Option<Arc<File>>) -> Result<Self> {
        let name = format!("`{}`", request.description());
        let mut invocation = Self::new(&request.command, &name, cpus.len(), request)?;
        let Launch { cpus: affinity, streams: [stdin, stdout, stderr], .. } =
            &mut invocation.spec.launch;
        *affinity = Some(cpus);
        *stdin = input.or(stdin.take());
        if request.metric.is_some() {
            stdout.clone_from(stderr);
        }
        Ok(invocation)
    }

    pub fn of_script(script: &OsStr, count: u32, request: &Request) -> Result<Self> {
        let words = ["sh".into(), "-c".into(), script.into()];
        Self::new(&words, "the script of --prepare", count as usize, request)
    }

    fn new(words: &[OsString], name: &str, count: usize, request: &Request) -> Result<Self> {
        let command: Vec<_> = words.iter().map(|word| with_count(word, count)).collect();
        let description = format!("{name} on {}", counted(count as u64, "CPU"));
        let kept = if request.metric.is_some() { SEARCHED_BYTES } else { QUOTED_BYTES };
        let (log, writer) = Tail::start(kept).context("cannot make a pipe for the output")?;
        let null = Arc::new(OpenOptions::new().read(true).write(true).open("/dev/null")?);
        let streams = match request.shows_output {
            true => [Some(null), None, None],
            false => [Some(null.clone()), Some(null), Some(writer.into())],
        };
        let variables = vec![(VARIABLE.into(), count.to_string().into())];
        let spec = TargetSpec {
            command,
            launch: Launch { cpus: None, variables, streams },
            as_user: request.as_user,
            saved_arguments: request.saved_arguments,
            ..TargetSpec::default()
        };
        Ok(Self { spec, description, log })
    }

    /// `None` if the user interrupted it. `gaps` is told of the first daemon that outlives a run.
    pub async fn time(
        &self,
        metric: Option<&mut Metric>,
        gaps: &mut Header,
    ) -> Result<Option<Run>> {
        let forked = Instant::now();
        let mut target = Target::prepare(self.spec.clone())?;
        let cpus = self.spec.launch.cpus.as_deref();
        let bound = cpus.zip(if let Scope::Command(pid) = target.scope { Some(pid) } else { None });
        let mut has_widened = false;
        let watch_affinity = async {
            if let Some((cpus, pid)) = bound {
                confinement::widening(pid, cpus.len()).await;
                has_widened = true;
            }
            pending().await
        };
        let taken_before = cpus.and_then(confinement::taken_ns);
        target.get_ready();
        let started = Instant::now();
        target.start()?;
        let end = tokio::select! { end = target.ended() => end, end = watch_affinity => end };
        let elapsed_ns = started.elapsed().as_nanos() as u64;
        let taken = cpus.and_then(confinement::taken_ns).zip(taken_before);
        let finished = target.finish().await;
        if !self.ran_to_its_end(end, finished.status)? {
            return Ok(None);
        }
        if gaps.blind_spots.is_empty() {
            target.explain(gaps);
        }
        let usage = finished.command.context("cannot collect the command")?;
        let cpu_ns = (usage.user + usage.system).as_nanos() as u64;
        let run = Run {
            elapsed_ns,
            cpu_ns,
            others_ns: taken.map(|(after, before)| after.saturating_sub(before + cpu_ns)),
            throughput: metric.map(|metric| self.throughput(metric)).transpose()?,
        };
        ensure!(
            !has_widened
                && cpus.is_none_or(|it| !confinement::exceeds_its_cpus(
                    &run,
                    it.len(),
                    started - forked
                )),
            "{} widened its affinity to more CPUs, so its time says nothing of that count; turn \
             its own binding off, such as taskset, numactl or mpirun's --bind-to",
            self.description
        );
        Ok(Some(run))
    }

    /// `None` if the user interrupted it.
    pub async fn trace(&self) -> Result<Option<why::Report>> {
        let mut recorder = Recorder::prepare(self.spec.clone())?;
        if let Some(cpus) = &self.spec.launch.cpus {
            recorder.session.target.cpus = cpus.iter().copied().collect();
        }
        let mut tracer = Tracer::start(recorder, tracer::Options::everything())?;
        let ControlFlow::Break(end) = tracer.run_until(pending::<Infallible>()).await;
        let (trace, status) = tracer.finish().await?;
        Ok(self.ran_to_its_end(end, status)?.then(|| analysis::why(&trace)))
    }

    /// False if the user interrupted it, and an error if it failed.
    fn ran_to_its_end(&self, end: End, status: Status) -> Result<bool> {
        if end == End::Interrupted || status == INTERRUPTED {
            return Ok(false);
        }
        if status != Status::DONE {
            let (command, code, output) = (&self.description, status.0, self.quote()?);
            let message =
                format!("{command} failed with status {code}, so nothing is reported{output}");
            return Err(Failure { status, message }.into());
        }
        Ok(true)
    }

    fn throughput(&self, metric: &mut Metric) -> Result<f64> {
        let (command, quote) = (&self.description, self.quote()?);
        let read = metric.read(&self.log.text()?);
        read.map_err(|why| anyhow!("--metric {why} in the output of {command}{quote}"))
    }

    /// The last lines of the output, to end a message.
    fn quote(&self) -> Result<String> {
        let output = self.log.text()?;
        let lines: Vec<_> = output.lines().rev().take(QUOTED_LINES).collect();
        let lines = lines.into_iter().rev().map(|line| line.chars().take(200).collect::<String>());
        let quote: String = lines.map(|line| format!("\n{line}")).collect();
        Ok(if quote.is_empty() { quote } else { format!(". It ended with:{quote}") })
    }
}

fn with_count(word: &OsStr, count: usize) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER) {
        filled.extend([&rest[..at], count.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&filled, rest].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_placeholder_gets_the_count() {
        assert_eq!(with_count(OsStr::new("-j{n} {{n}} {m}"), 12), "-j12 {12} {m}");
    }
}

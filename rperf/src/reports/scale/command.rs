//! Runs the user's command once, on some CPUs.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::future::pending;
use std::io::{Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use regex_lite::Regex;

use super::plan::Request;
use super::report::Run;
use crate::exit::{Failure, Status};
use crate::kernel::child::Launch;
use crate::output::units::counted;
use crate::recorder::Recorder;
use crate::reports::why;
use crate::targets::{End, Target, TargetSpec};

const PLACEHOLDER: &[u8] = b"{n}";
const VARIABLE: &str = "RPERF_CPUS";
/// How much of the end of the output is searched for the metric.
const SEARCHED_BYTES: u64 = 16 << 20;
const QUOTED_LINES: usize = 8;
/// Ctrl-C reaches the command too, which may be seen to end first.
const INTERRUPTED: Status = Status(128 + libc::SIGINT as u8);

/// A command that is ready to run, with the file that takes its output.
pub struct Invocation {
    spec: TargetSpec,
    /// "`make -j2` on 2 CPUs"
    description: String,
    log: Arc<File>,
}

impl Invocation {
    pub fn of_command(request: &Request, cpus: Vec<u32>) -> Result<Self> {
        let mut invocation = Self::new(&request.command, cpus.len(), request)?;
        let Launch { cpus: affinity, streams: [input, output, _], .. } =
            &mut invocation.spec.launch;
        *affinity = Some(cpus);
        // Each run reads a redirected file from its start. Any other input could be read only once.
        let mut own = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        if own.metadata()?.is_file() {
            own.rewind()?;
            *input = Some(own.into());
        }
        if request.metric.is_some() {
            *output = Some(invocation.log.clone());
        }
        Ok(invocation)
    }

    pub fn of_script(script: &OsStr, count: u32, request: &Request) -> Result<Self> {
        Self::new(&["sh".into(), "-c".into(), script.into()], count as usize, request)
    }

    fn new(words: &[OsString], count: usize, request: &Request) -> Result<Self> {
        let command: Vec<_> = words.iter().map(|word| with_count(word, count)).collect();
        let description = format!("`{}` on {}", words_of(&command), counted(count as u64, "CPU"));
        let log = Arc::new(tempfile::tempfile().context("cannot make a file for the output")?);
        let null = Arc::new(OpenOptions::new().read(true).write(true).open("/dev/null")?);
        let streams = match request.shows_output {
            true => [Some(null), None, None],
            false => [Some(null.clone()), Some(null), Some(log.clone())],
        };
        let variables = vec![(VARIABLE.into(), count.to_string().into())];
        let launch = Launch { cpus: None, variables, streams };
        let spec =
            TargetSpec { command, launch, as_user: request.as_user, ..TargetSpec::default() };
        Ok(Self { spec, description, log })
    }

    /// `None` if the user interrupted it.
    pub async fn time(&self, metric: Option<&Regex>) -> Result<Option<Run>> {
        let mut target = Target::prepare(self.spec.clone())?;
        target.get_ready();
        let started = Instant::now();
        target.start()?;
        let end = target.ended().await;
        let elapsed_ns = started.elapsed().as_nanos() as u64;
        let finished = target.finish().await;
        if !self.ran_to_its_end(end, finished.status)? {
            return Ok(None);
        }
        let usage = finished.command.context("cannot collect the command")?;
        Ok(Some(Run {
            elapsed_ns,
            cpu_ns: (usage.user + usage.system).as_nanos() as u64,
            throughput: metric.map(|metric| self.throughput(metric)).transpose()?,
        }))
    }

    /// `None` if the user interrupted it.
    pub async fn trace(&self) -> Result<Option<why::Report>> {
        let mut recorder = Recorder::prepare(self.spec.clone())?;
        if let Some(cpus) = &self.spec.launch.cpus {
            recorder.session.target.cpus = cpus.iter().copied().collect();
        }
        let mut watch = why::Watch::start(recorder, why::Options::everything())?;
        let ControlFlow::Break(end) = watch.run_until(pending::<Infallible>()).await;
        let (report, status) = watch.finish().await?;
        Ok(self.ran_to_its_end(end, status)?.then_some(report))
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

    fn throughput(&self, metric: &Regex) -> Result<f64> {
        let (command, quote) = (&self.description, self.quote()?);
        last_number(metric, &self.output()?).with_context(|| {
            format!("--metric finds no number above 0 in the output of {command}{quote}")
        })
    }

    fn output(&self) -> Result<String> {
        let (mut log, mut bytes) = (&*self.log, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(SEARCHED_BYTES)))?;
        log.take(SEARCHED_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
    }

    /// The last lines of the output, to end a message.
    fn quote(&self) -> Result<String> {
        let output = self.output()?;
        let lines: Vec<_> = output.lines().rev().take(QUOTED_LINES).collect();
        let lines = lines.into_iter().rev().map(|line| line.chars().take(200).collect::<String>());
        let quote: String = lines.map(|line| format!("\n{line}")).collect();
        Ok(if quote.is_empty() { quote } else { format!(". It ended with:{quote}") })
    }
}

pub fn words_of(command: &[OsString]) -> String {
    command.join(OsStr::new(" ")).to_string_lossy().into_owned()
}

fn with_count(word: &OsStr, count: usize) -> OsString {
    let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER) {
        filled.extend([&rest[..at], count.to_string().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&filled, rest].concat())
}

/// The number in the last match, or in its first group. Benchmarks print their summary last.
fn last_number(metric: &Regex, output: &str) -> Option<f64> {
    let found = metric.captures_iter(output).last()?;
    let text = found.get(1).or(found.get(0))?.as_str();
    let number = Regex::new(r"(-?\d[\d,_']*(?:\.\d+)?(?:[eE][-+]?\d+)?)([kKMG]\b)?");
    let parts = number.expect("the pattern is valid").captures(text)?;
    let digits = parts[1].trim_end_matches(',');
    // A comma that is not followed by three digits is a decimal one.
    let is_grouped = digits.split('.').next()?.split(',').skip(1).all(|group| group.len() == 3);
    let digits = digits.replace(',', if is_grouped { "" } else { "." }).replace(['_', '\''], "");
    let factor = match parts.get(2).map(|prefix| prefix.as_str()) {
        None => 1.0,
        Some("M") => 1e6,
        Some("G") => 1e9,
        Some(_) => 1e3,
    };
    Some(digits.parse::<f64>().ok()? * factor).filter(|number| number.is_normal() && *number > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(pattern: &str, output: &str) -> Option<f64> {
        last_number(&Regex::new(pattern).unwrap(), output)
    }

    #[test]
    fn ordinary_spellings_of_a_throughput_agree() {
        for number in ["1234.5", "1,234.5", "1234,5", "1.2345e3", "1_234.5", "1.2345k", "1234.5,"] {
            let output = format!("rate: 7 ops\nrate: {number} ops\n");
            for pattern in [r"rate: (\S+)", r"\S+ ops"] {
                assert!((found(pattern, &output).unwrap() - 1234.5).abs() < 1e-6, "{number}");
            }
        }
        for output in ["", "rate: 0", "rate: -3", "rate: nan", "rate: 1e999"] {
            assert_eq!(found(r"rate: (\S+)", output), None, "{output}");
        }
    }

    #[test]
    fn each_placeholder_gets_the_count() {
        assert_eq!(with_count(OsStr::new("-j{n} {{n}} {m}"), 12), "-j12 {12} {m}");
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(128))]

        #[test]
        fn any_output_gives_a_usable_number_or_none(output in "([-+0-9,._'eEkM ]|\\PC){0,24}") {
            proptest::prop_assert!(found(".+", &output).is_none_or(|it| it > 0.0 && it.is_finite()));
        }
    }
}

//! Measures a running target, with the engine that the machine allows.

use anyhow::{Result, bail};

use super::report::{Engine, Report};
use crate::exit::Status;
use crate::output::console;
use crate::sources::counters::Join;
use crate::sources::memory::{hardware, software};
use crate::target::{Target, TargetSpec};

pub struct Request {
    pub target: TargetSpec,
    /// `None` means the hardware engine where there is one.
    pub engine: Option<Engine>,
    pub line_size: u32,
    /// Samples a second on each CPU.
    pub frequency: Option<u32>,
    pub uses_watchpoints: bool,
    /// The hardware engine ignores loads of fewer cycles.
    pub ldlat: Option<u32>,
    pub user: bool,
    pub kernel: bool,
}

/// The report, and the status of the command if there was one.
pub async fn measure(request: &Request) -> Result<(Report, Status)> {
    let mut target = Target::prepare(request.target.clone())?;
    let mut warnings = Vec::new();
    let sampler = open(&target, request, &mut warnings)?;
    let mut join = Join::open(&target);
    if request.target.command.is_empty() && request.target.duration.is_none() {
        console::progress(&format!("sampling {}; Ctrl-C ends it", target.description));
    }
    join.start();
    target.start();
    let capture = match sampler {
        Sampler::Hardware(sampler) => sampler.run(&mut target).await,
        Sampler::Software(sampler) => sampler.run(&mut target).await,
    };
    let counters = join.stop();
    let status = target.finish().await.status;
    let mut report = Report { counters, ..capture?.into_report() };
    warnings.into_iter().chain(join.warnings()).for_each(|warning| report.header.warn(warning));
    Ok((report, status))
}

enum Sampler {
    Hardware(Box<hardware::Sampler>),
    Software(Box<software::Sampler>),
}

fn open(target: &Target, request: &Request, warnings: &mut Vec<String>) -> Result<Sampler> {
    let is_forced = request.engine == Some(Engine::Hardware);
    if is_forced || (request.engine.is_none() && hardware::facility().is_ok()) {
        let Request { ldlat, frequency, user, kernel, line_size, .. } = *request;
        let options = hardware::Options { ldlat, frequency, user, kernel, line_size };
        match hardware::Sampler::open(target, &options) {
            Ok(sampler) => return Ok(Sampler::Hardware(sampler.into())),
            Err(error) if is_forced || !user => {
                bail!("cannot use the hardware engine: {error:#}; --engine software needs no PMU")
            }
            Err(error) => warnings.push(format!("the software engine was used: {error:#}")),
        }
    }
    Ok(Sampler::Software(open_software(target, request, warnings)?.into()))
}

fn open_software(
    target: &Target,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<software::Sampler> {
    if !request.user {
        bail!(
            "--all-kernel needs the hardware engine; the software engine examines only user code"
        );
    }
    if request.ldlat.is_some() {
        warnings.push(
            "--ldlat has no effect, because the software engine measures no latencies".into(),
        );
    }
    software::Sampler::open(target, request)
}

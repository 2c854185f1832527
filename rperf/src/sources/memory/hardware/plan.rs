//! Which events sample memory accesses on this machine, going by sysfs.

use anyhow::{Result, bail};

use crate::kernel::id_list::IdList;
use crate::kernel::pmu::{Encoding, Pmu, Pmus};
use crate::sources::perf_data::sample::Direction;

/// perf's threshold, in cycles: quicker loads hit the core's own caches.
const DEFAULT_LDLAT: u32 = 30;
/// Asks for the exact instruction. One more would also claim the only counter that samples stores.
const EXACT: u8 = 2;
/// Earlier kernels tell neither the data source of an IBS sample nor its address.
const FIRST_WITH_IBS_SOURCES: (u32, u32) = (6, 1);

pub const NO_HITMS: &str = "IBS on AMD Zen 3 does not tell which loads another core served";

/// `cpu` starts with the vendor, the family and the model, as `AuthenticAMD,25,1` does.
pub fn hides_hitms(cpu: &str) -> bool {
    let model = cpu.strip_prefix("AuthenticAMD,25,").and_then(|rest| rest.split(',').next());
    matches!(model.and_then(|model| model.parse::<u8>().ok()), Some(0..=0xf | 0x20..=0x5f))
}

/// One sampling event, to open in each place.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryEvent {
    /// As perf spells it: `cpu/mem-loads,ldlat=30/`.
    pub name: String,
    pub event: Encoding,
    /// `None` for an event that samples every kind of instruction.
    pub direction: Option<Direction>,
    /// Only counts, but must lead the event's group.
    pub leader: Option<Encoding>,
    /// `None` for all.
    pub cpus: Option<IdList>,
    pub precise_ip: u8,
    /// Whether the PMU can leave out user or kernel code.
    pub can_exclude: bool,
    /// Whether the report is worth having without it.
    pub is_optional: bool,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// `Intel PEBS` or `AMD IBS`.
    pub facility: &'static str,
    pub sources: Vec<MemoryEvent>,
    /// What the hardware will not see.
    pub warnings: Vec<String>,
}

impl Plan {
    /// The error says why there is no memory sampling.
    pub fn new(pmus: &Pmus, kernel_release: &str, ldlat: Option<u32>) -> Result<Self> {
        match pmus.get("ibs_op") {
            Some(ibs) => Self::amd(&ibs, kernel_release),
            None => Self::intel(&pmus.cores(), ldlat.unwrap_or(DEFAULT_LDLAT)),
        }
    }

    fn amd(ibs: &Pmu, kernel_release: &str) -> Result<Self> {
        let mut numbers = kernel_release.split(['.', '-']).map(|number| number.parse().ok());
        let version = numbers.next().flatten().zip(numbers.next().flatten());
        if version.is_some_and(|version| version < FIRST_WITH_IBS_SOURCES) {
            bail!("AMD IBS needs Linux 6.1 to tell where data came from");
        }
        let source = MemoryEvent { can_exclude: false, ..MemoryEvent::new(ibs, "", 0)? };
        Ok(Self { facility: "AMD IBS", sources: vec![source], warnings: Vec::new() })
    }

    fn intel(cores: &[Pmu], ldlat: u32) -> Result<Self> {
        let mut plan = Self { facility: "Intel PEBS", sources: Vec::new(), warnings: Vec::new() };
        for pmu in cores {
            let most_precise = pmu.cap("max_precise").and_then(|level| level.parse().ok());
            let precise_ip = most_precise.unwrap_or(EXACT).min(EXACT);
            if pmu.event("mem-loads").is_none() || precise_ip == 0 {
                plan.warnings.push(format!("the cores of {} cannot sample memory", pmu.name));
                continue;
            }
            let leader = pmu.event("mem-loads-aux").map(|terms| pmu.encode(&terms)).transpose()?;
            let loads = MemoryEvent::new(pmu, &format!("mem-loads,ldlat={ldlat}"), precise_ip)?;
            plan.sources.push(MemoryEvent { leader, direction: Some(Direction::Load), ..loads });
            if pmu.event("mem-stores").is_some() {
                let stores = MemoryEvent::new(pmu, "mem-stores", precise_ip)?;
                let direction = Some(Direction::Store);
                plan.sources.push(MemoryEvent { is_optional: true, direction, ..stores });
            } else {
                plan.warnings.push(format!("{} samples loads but not stores", pmu.name));
            }
        }
        match (cores, &plan.sources[..]) {
            ([], _) => bail!("this machine has no PMU, as is usual in a virtual machine"),
            (_, []) => bail!("this machine's PMU offers neither Intel PEBS loads nor AMD IBS"),
            _ => Ok(plan),
        }
    }
}

impl MemoryEvent {
    fn new(pmu: &Pmu, terms: &str, precise_ip: u8) -> Result<Self> {
        Ok(Self {
            name: format!("{}/{terms}/", pmu.name),
            event: pmu.encode(terms)?,
            direction: None,
            leader: None,
            cpus: pmu.cpus.clone(),
            precise_ip,
            can_exclude: true,
            is_optional: false,
        })
    }
}

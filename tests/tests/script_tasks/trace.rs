//! Reads the trace that `why` saves.

use std::process::Command;

use rperf_tests::*;

const FIRST_TASK: u64 = 1 << 30;

/// The long lists have their fields by position.
pub struct Trace {
    named: Value,
    waits: Vec<Value>,
    samples: Vec<Value>,
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("a number")
}

impl Trace {
    /// With what the command printed on standard error.
    pub fn of(command: &Command) -> Result<(Self, String)> {
        needs_root()?;
        let folder = temp_dir()?;
        let file = folder.path().join("trace");
        let mut why = rperf("why --trace");
        let run = why
            .arg(&file)
            .arg("--")
            .arg(command.get_program())
            .args(command.get_args())
            .succeed()?;
        let SavedTrace { fields, lists: [_, waits, samples, ..] } = SavedTrace::read(&file)?;
        Ok((Self { named: fields, waits, samples }, run.stderr))
    }

    fn site(&self, id: &Value) -> &Value {
        &self.named["sites"][number(id) as usize]["site"]
    }

    /// By threads and tasks, where `is_it` holds of the resource and the site.
    pub fn waited_ns(&self, is_it: impl Fn(&Value, &Value) -> bool) -> f64 {
        let waited = |wait: &Value| {
            let resource = &self.named["resources"][wait[4][0].as_u64()? as usize];
            let task = number(&wait[0]).checked_sub(FIRST_TASK);
            let weight = task
                .map_or(Some(1.0), |task| self.named["tasks"][task as usize]["weight"].as_f64())?;
            let length = number(&wait[2]).saturating_sub(number(&wait[1])) as f64;
            is_it(resource, self.site(&wait[4][1])).then_some(weight * length)
        };
        self.waits.iter().filter_map(waited).sum()
    }

    /// The site of each sample in a state, such as `Collecting`.
    pub fn sites_in(&self, state: &str) -> Vec<&Value> {
        let samples = self.samples.iter().filter(|sample| sample[3] == state);
        samples.map(|sample| self.site(&sample[2])).collect()
    }

    pub fn functions_in(&self, state: &str) -> Vec<&str> {
        self.sites_in(state).into_iter().filter_map(|site| site["function"].as_str()).collect()
    }
}

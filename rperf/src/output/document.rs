//! Saved reports: telling what a file holds, or what is wrong with it, and merging several.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Report;

const LIMIT_MIB: u64 = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NOT_A_REPORT: &str = "is not an rperf report; save one with `rperf lock record -o FILE`, \
    `rperf c2c record -o FILE` or `--format json`";

/// Whole, valid JSON that names an rperf schema: one report, or one for each period of a run.
pub struct Document {
    pub path: PathBuf,
    schema: String,
    json: Vec<u8>,
    periods: Vec<Range<usize>>,
}

/// The reports of several files as one.
pub fn merge<'a, R: Report>(mut reports: impl Iterator<Item = Result<(&'a Path, R)>>) -> Result<R> {
    let (_, mut merged) = reports.next().context("no file was named")??;
    for report in reports {
        let (path, report) = report?;
        merged.merge(report).with_context(|| format!("cannot merge {}", path.display()))?;
    }
    Ok(merged)
}

fn check_start(start: &[u8]) -> Result<(), String> {
    let is_text = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    match start.trim_ascii_start() {
        [] => Err("is empty; the recording may not have finished".into()),
        _ if !is_text || start.contains(&0) => Err(
            "is not an rperf report, which is JSON in UTF-8; unpack or convert it if it holds one"
                .into(),
        ),
        [b'{', ..] => Ok(()),
        _ => Err(NOT_A_REPORT.into()),
    }
}

/// The schema of the reports in `json`, and where each of them lies.
fn split(json: &[u8]) -> Result<(String, Vec<Range<usize>>), String> {
    #[derive(Deserialize)]
    struct Label {
        #[serde(default)]
        schema: serde_json::Value,
    }
    let whole = json.trim_ascii_end();
    let mut labels = serde_json::Deserializer::from_slice(whole).into_iter::<Label>();
    let (mut schema, mut periods, mut start) = (None, Vec::new(), 0);
    while let Some(label) = labels.next() {
        // serde_json calls a number that the end cuts off invalid, so try it with one more digit.
        let is_cut_in_number = || {
            let longer = [&whole[start..], b"0"].concat();
            serde_json::from_slice::<Label>(&longer).is_err_and(|error| error.is_eof())
        };
        let label = label.map_err(|error| match error.is_eof() || is_cut_in_number() {
            true => format!("was cut short after {} bytes; copy or record it again", json.len()),
            false => format!("is damaged, or not an rperf report: {error}"),
        })?;
        let own = label.schema.as_str().filter(|schema| schema.starts_with("rperf."));
        let own = own.ok_or(NOT_A_REPORT)?;
        if *schema.get_or_insert_with(|| own.to_owned()) != own {
            return Err("holds reports of several kinds; keep one kind in a file".into());
        }
        periods.push(start..labels.byte_offset());
        start = labels.byte_offset();
    }
    Ok((schema.ok_or(NOT_A_REPORT)?, periods))
}

/// `lock` and 1 for `rperf.lock/1`.
fn kind_and_version(schema: &str) -> (&str, Option<u32>) {
    let schema = schema.trim_start_matches("rperf.");
    schema.split_once('/').map_or((schema, None), |(kind, version)| (kind, version.parse().ok()))
}

impl Document {
    /// `start` is what has been read of `file` already.
    pub fn read(path: &Path, file: File, start: Vec<u8>) -> Result<Self> {
        let (name, mut json) = (path.display(), start);
        let cannot_read = || format!("cannot read {name}");
        let length = file.metadata().with_context(cannot_read)?.len();
        if json.starts_with(BYTE_ORDER_MARK) {
            json.drain(..BYTE_ORDER_MARK.len());
        }
        check_start(&json).map_err(|why| anyhow!("{name} {why}"))?;
        let limit = LIMIT_MIB << 20;
        if length <= limit {
            file.take(limit).read_to_end(&mut json).with_context(cannot_read)?;
        }
        ensure!(
            length.max(json.len() as u64) <= limit,
            "{name} is larger than the {LIMIT_MIB} MiB that a report may have"
        );
        let (schema, periods) = split(&json).map_err(|why| anyhow!("{name} {why}"))?;
        Ok(Self { path: path.into(), schema, json, periods })
    }

    /// As if the report had been saved at `path`.
    pub fn of<R: Report>(path: &Path, report: &R) -> Result<Self> {
        let json = serde_json::to_vec(report)?;
        let periods = Vec::from_iter(std::iter::once(0..json.len()));
        Ok(Self { path: path.into(), schema: R::SCHEMA.into(), json, periods })
    }

    fn kind(&self) -> &str {
        kind_and_version(&self.schema).0
    }

    /// Whether it is that kind of report, of whichever version.
    pub fn is(&self, schema: &str) -> bool {
        self.kind() == kind_and_version(schema).0
    }

    /// The error for a schema that no type of report has.
    pub fn unknown_kind(&self) -> anyhow::Error {
        match self.kind() {
            "diff" => {
                anyhow!("{} is a comparison; name the reports themselves", self.path.display())
            }
            _ => self.too_new(&self.schema),
        }
    }

    fn too_new(&self, schema: &str) -> anyhow::Error {
        let name = self.path.display();
        let version = env!("CARGO_PKG_VERSION");
        anyhow!(
            "{name} has the schema {schema}, which is newer than rperf {version}; upgrade rperf"
        )
    }

    /// Its periods, merged. A report may hold one of another kind, under that kind's name.
    pub fn parse<R: Report>(self) -> Result<R> {
        let name = self.path.display();
        let mut reports = self.periods.iter().map(|period| {
            let report: R = self.decode(&self.json[period.clone()], R::SCHEMA)?;
            report.validate().with_context(|| format!("{name} is damaged"))?;
            anyhow::Ok(report)
        });
        let mut merged = reports.next().expect("a document has a period")?;
        for report in reports {
            merged
                .merge_period(report?)
                .with_context(|| format!("cannot merge the reports in {name}"))?;
        }
        Ok(merged)
    }

    fn decode<R: DeserializeOwned>(&self, json: &[u8], wanted: &str) -> Result<R> {
        let (name, (kind, newest)) = (self.path.display(), kind_and_version(wanted));
        let damaged = || format!("{name} is damaged");
        let check_version = |schema: &str| {
            let version = kind_and_version(schema).1;
            ensure!(version <= newest, self.too_new(schema));
            ensure!(version == newest, "{name} is damaged: no rperf wrote the schema {schema}");
            Ok(())
        };
        if self.is(wanted) {
            check_version(&self.schema)?;
            return serde_json::from_slice(json).with_context(damaged);
        }
        let outer: serde_json::Value = serde_json::from_slice(json).with_context(damaged)?;
        let schema = outer[kind]["schema"].as_str().with_context(|| {
            format!(
                "{name} is a {} report, where a {kind} report is needed; `rperf report` shows it",
                self.kind()
            )
        })?;
        check_version(schema)?;
        R::deserialize(&outer[kind]).with_context(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Example {
        names: Vec<String>,
        share: f64,
    }

    const WHOLE: &str =
        r#"{"schema":"rperf.example/1","names":["é"],"share":-1.5e-3,"later":[true]}"#;

    fn read(path: &Path) -> Result<Document> {
        let (file, mut start) = (File::open(path)?, Vec::new());
        (&file).take(4096).read_to_end(&mut start)?;
        Document::read(path, file, start)
    }

    fn open(bytes: impl AsRef<[u8]>) -> Result<Example, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let first = |it: Document| it.decode(&it.json[it.periods[0].clone()], "rperf.example/1");
        read(file.path()).and_then(first).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_report_that_ends_anywhere_early_was_cut_short() {
        for end in 1..WHOLE.len() {
            let message = open(&WHOLE.as_bytes()[..end]).unwrap_err();
            assert!(message.contains("cut short"), "{end}: {message}");
        }
    }

    #[test]
    fn an_editors_changes_do_not_matter() {
        let edited = format!("\u{feff}\r\n{}\r\n\r\n", WHOLE.replace(',', ",\r\n\t"));
        assert_eq!(open(edited), Ok(Example { names: vec!["é".into()], share: -0.0015 }));
    }

    #[test]
    fn a_report_inside_another_opens_as_its_own_kind() {
        let outer = |inner: &str| format!(r#"{{"schema":"rperf.outer/1","example":{inner}}}"#);
        assert_eq!(open(outer(WHOLE)), Ok(open(WHOLE).unwrap()));
        assert!(open(outer("null")).unwrap_err().contains("a example report is needed"));
        assert!(open(outer(&WHOLE.replace("/1", "/2"))).unwrap_err().contains("newer"));
    }

    #[test]
    fn each_fault_is_named() {
        let cases = [
            (" \n".into(), "is empty"),
            ("Name  contended".into(), "not an rperf report"),
            ("{\"schema\": 7}".into(), "not an rperf report"),
            ("{\0\"\0".into(), "UTF-8"),
            (WHOLE.replace("/1", "/2"), "newer than rperf"),
            (WHOLE.replace("/1", ""), "no rperf wrote"),
            (WHOLE.replace("example", "stat"), "is a stat report"),
            (WHOLE.replace("names", "others"), "damaged: missing field `names`"),
            (WHOLE.to_owned() + &WHOLE.replace("example", "stat"), "one kind in a file"),
            (WHOLE.to_owned() + &WHOLE[..20], "cut short"),
        ];
        for (text, cause) in cases {
            let message = open(&text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn a_file_past_the_limit_is_not_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{{{:5000}", "")).unwrap();
        file.as_file().set_len(1 << 36).unwrap();
        assert!(read(file.path()).err().unwrap().to_string().contains("256 MiB"));
    }
}

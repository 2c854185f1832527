//! One input file, and what is wrong with it if it is no report that this rperf can read.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::Saved;
use crate::sources::perf_data::Source;

const LIMIT_MIB: u64 = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NOT_A_REPORT: &str = "is not an rperf report; save one with `rperf lock record -o FILE`, \
    `rperf c2c record -o FILE` or `--format json`";

pub enum Input {
    PerfData(Source),
    Report(Document),
}

/// Whole, valid JSON that names an rperf schema.
pub struct Document {
    pub path: PathBuf,
    schema: String,
    json: Vec<u8>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let source = Source::open(path)?;
        if source.is_perf_data() {
            return Ok(Self::PerfData(source));
        }
        let Source { file, start: mut json, .. } = source;
        let length = file.metadata().with_context(cannot_read)?.len();
        if json.starts_with(BYTE_ORDER_MARK) {
            json.drain(..BYTE_ORDER_MARK.len());
        }
        let name = path.display();
        check_start(&json).map_err(|why| anyhow!("{name} {why}"))?;
        let limit = LIMIT_MIB << 20;
        if length <= limit {
            file.take(limit).read_to_end(&mut json).with_context(cannot_read)?;
        }
        ensure!(
            length.max(json.len() as u64) <= limit,
            "{name} is larger than the {LIMIT_MIB} MiB that a report may have"
        );
        let schema = schema(&json).map_err(|why| anyhow!("{name} {why}"))?;
        Ok(Self::Report(Document { path: path.into(), schema, json }))
    }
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

fn schema(json: &[u8]) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Label {
        #[serde(default)]
        schema: serde_json::Value,
    }
    let mut reader = serde_json::Deserializer::from_slice(json.trim_ascii_end());
    // serde_json calls a number that the end cuts off invalid, so try it with one more digit.
    let is_cut_in_number = || {
        let longer = [json.trim_ascii_end(), b"0"].concat();
        serde_json::from_slice::<Label>(&longer).is_err_and(|error| error.is_eof())
    };
    let label = Label::deserialize(&mut reader).map_err(|error| {
        match error.is_eof() || is_cut_in_number() {
            true => format!("was cut short after {} bytes; copy or record it again", json.len()),
            false => format!("is damaged, or not an rperf report: {error}"),
        }
    })?;
    let schema = label.schema.as_str().filter(|schema| schema.starts_with("rperf."));
    let schema = schema.ok_or(NOT_A_REPORT)?;
    reader.end().map_err(|error| {
        format!("goes on after its report, at line {}; keep one report in a file", error.line())
    })?;
    Ok(schema.into())
}

/// `lock` and 1 for `rperf.lock/1`.
fn kind_and_version(schema: &str) -> (&str, Option<u32>) {
    let schema = schema.trim_start_matches("rperf.");
    schema.split_once('/').map_or((schema, None), |(kind, version)| (kind, version.parse().ok()))
}

impl Document {
    /// For a command that cannot read perf's recordings.
    pub fn open(path: &Path) -> Result<Self> {
        match Input::open(path)? {
            Input::Report(document) => Ok(document),
            Input::PerfData(_) => bail!(
                "{} is a perf recording; open it with `rperf lock report -i` or `rperf c2c report -i`, \
                 where `--format json` saves it as a report",
                path.display()
            ),
        }
    }

    fn kind(&self) -> &str {
        kind_and_version(&self.schema).0
    }

    /// Whether it is that kind of report, of whichever version.
    pub fn is<R: Saved>(&self) -> bool {
        self.kind() == kind_and_version(R::SCHEMA).0
    }

    /// The error for a schema that no type of report has.
    pub fn unknown_kind(&self) -> anyhow::Error {
        match self.kind() {
            "diff" => {
                anyhow!("{} is a comparison; name the reports themselves", self.path.display())
            }
            _ => self.too_new(),
        }
    }

    fn too_new(&self) -> anyhow::Error {
        let (name, schema) = (self.path.display(), &self.schema);
        let version = env!("CARGO_PKG_VERSION");
        anyhow!(
            "{name} has the schema {schema}, which is newer than rperf {version}; upgrade rperf"
        )
    }

    pub fn parse<R: Saved>(self) -> Result<R> {
        let (name, (kind, version)) = (self.path.display(), kind_and_version(&self.schema));
        let (wanted, newest) = kind_and_version(R::SCHEMA);
        ensure!(
            kind == wanted,
            "{name} is a {kind} report, where a {wanted} report is needed; `rperf report` shows it"
        );
        if version > newest {
            return Err(self.too_new());
        }
        ensure!(version == newest, "{name} is damaged: no rperf wrote the schema {}", self.schema);
        let report = serde_json::from_slice::<R>(&self.json).map_err(anyhow::Error::from);
        report.and_then(R::checked).with_context(|| format!("{name} is damaged"))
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

    impl Saved for Example {
        const SCHEMA: &'static str = "rperf.example/1";
    }

    const WHOLE: &str =
        r#"{"schema":"rperf.example/1","names":["é"],"share":-1.5e-3,"later":[true]}"#;

    fn open(bytes: impl AsRef<[u8]>) -> Result<Example, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Document::open(file.path()).and_then(Document::parse).map_err(|error| format!("{error:#}"))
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
    fn each_fault_is_named() {
        let cases = [
            (" \n".into(), "is empty"),
            ("Name  contended".into(), "not an rperf report"),
            ("{\"schema\": 7}".into(), "not an rperf report"),
            ("{\0\"\0".into(), "UTF-8"),
            ("PERFILE2".into(), "perf recording"),
            (WHOLE.replace("/1", "/2"), "newer than rperf"),
            (WHOLE.replace("/1", ""), "no rperf wrote"),
            (WHOLE.replace("example", "stat"), "is a stat report"),
            (WHOLE.replace("names", "others"), "damaged: missing field `names`"),
            (WHOLE.repeat(2), "one report in a file"),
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
        assert!(Document::open(file.path()).err().unwrap().to_string().contains("256 MiB"));
    }
}

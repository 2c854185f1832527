//! pprof's format: a gzipped protocol buffer, of which these are the fields that rperf fills.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::profile::{Profile, Stack};
use crate::schema::Header;
use crate::text::printable;
use crate::text::units::Unit;
use crate::text::units::losses;

/// Texts are indexes into `strings`.
#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

/// One, which tells pprof that all is named already and no binary needs to be found.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder {
    document: Document,
    strings: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<(u64, i64), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        let strings = &mut self.document.strings;
        *self.strings.entry(text.into()).or_insert_with(|| {
            strings.push(printable(text).into());
            strings.len() as i64 - 1
        })
    }

    fn location(&mut self, function: &str, source: Option<&str>) -> u64 {
        let place = source.and_then(|source| source.rsplit_once(':'));
        let place = place.and_then(|(file, number)| Some((file, number.parse().ok()?)));
        let (file, number) = place.unwrap_or((source.unwrap_or_default(), 0));
        let (name, file) = (self.string(function), self.string(file));
        let Document { functions, locations, .. } = &mut self.document;
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, file });
            functions.len() as u64
        });
        *self.locations.entry((function, number)).or_insert_with(|| {
            let line = Some(Line { function, number });
            locations.push(Location { id: locations.len() as u64 + 1, mapping: 1, line });
            locations.len() as u64
        })
    }

    fn sample(&mut self, stack: &Stack, values: Vec<i64>) {
        let frames = stack.frames.iter().rev();
        let locations =
            frames.map(|(name, source)| self.location(name, source.as_deref())).collect();
        let labels =
            [("thread", stack.thread.as_deref()), ("estimated", stack.estimated.then_some("true"))];
        let labels = labels.into_iter().filter_map(|(key, text)| Some((key, text?)));
        let labels = labels
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
            .collect();
        self.document.samples.push(Sample { locations, values, labels });
    }
}

/// Each profile becomes two sample types, its count and its weight.
pub fn encode(profiles: &[Profile], header: &Header) -> Result<Vec<u8>> {
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let mut builder = Builder::default();
    builder.string("");
    for (index, profile) in profiles.iter().enumerate() {
        let units = ["count", if profile.unit == Unit::Ns { "nanoseconds" } else { "count" }];
        for (name, unit) in profile.names.into_iter().zip(units) {
            let sample_type = ValueType { name: builder.string(name), unit: builder.string(unit) };
            builder.document.sample_types.push(sample_type);
        }
        for stack in &profile.stacks {
            let mut values = vec![0; 2 * profiles.len()];
            values[2 * index..][..2].copy_from_slice(&[stack.count, stack.weight].map(signed));
            builder.sample(stack, values);
        }
    }
    let comments = [header.target.clone(), losses(&header.lost)];
    let comments =
        comments.iter().chain(&header.warnings).map(|text| builder.string(text)).collect();
    let document = Document {
        comments,
        mappings: vec![Mapping { id: 1, has_functions: true }],
        duration_ns: signed(header.duration_ns),
        default_sample_type: builder.document.sample_types.get(1).map_or(0, |it| it.name),
        ..builder.document
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&document.encode_to_vec())?;
    Ok(gzip.finish()?)
}

//! One sequence of Perfetto's packets, in which each text is written once.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::schema::*;
use crate::text::printable;

const SEQUENCE: u32 = 1;
/// Names are all that is known of the code, so one mapping stands for every binary.
const MAPPING: u64 = 1;

/// Its texts are ids from the [`Writer`].
pub struct Slice {
    pub span: Range<u64>,
    pub name: u64,
    pub details: Vec<DebugAnnotation>,
}

#[derive(Default)]
struct Texts(FxHashMap<String, u64>);

impl Texts {
    fn id(&mut self, text: &str) -> u64 {
        let next = self.0.len() as u64 + 1;
        self.0.get(text).copied().unwrap_or_else(|| *self.0.entry(text.into()).or_insert(next))
    }

    fn into_list(self) -> Vec<InternedString> {
        let interned = |(text, iid): (String, u64)| InternedString {
            iid,
            str: Vec::from_iter(text.lines().map(printable)).join("\n"),
        };
        let mut list: Vec<_> = self.0.into_iter().map(interned).collect();
        list.sort_by_key(|text| text.iid);
        list
    }
}

#[derive(Default)]
pub struct Writer {
    packets: Vec<u8>,
    tracks: u64,
    names: Texts,
    keys: Texts,
    values: Texts,
    functions: Texts,
    callstacks: Vec<Callstack>,
}

impl Writer {
    pub fn add(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: SEQUENCE, ..packet };
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.packets);
    }

    /// For a packet that uses texts or stacks.
    pub fn add_at(&mut self, time: u64, packet: TracePacket) {
        self.add(TracePacket { timestamp: Some(time), sequence_flags: NEEDS_STATE, ..packet });
    }

    pub fn name(&mut self, name: &str) -> u64 {
        self.names.id(name)
    }

    pub fn detail(&mut self, key: &str, value: &str) -> DebugAnnotation {
        DebugAnnotation { name_iid: self.keys.id(key), string_value_iid: self.values.id(value) }
    }

    /// From functions, leaf first.
    pub fn callstack(&mut self, stack: &[String]) -> u64 {
        let frame_ids = stack.iter().rev().map(|function| self.functions.id(function)).collect();
        let iid = self.callstacks.len() as u64 + 1;
        self.callstacks.push(Callstack { iid, frame_ids });
        iid
    }

    pub fn track(&mut self, track: &TrackDescriptor) -> u64 {
        self.tracks += 1;
        let name = printable(&track.name).into_owned();
        let track_descriptor = Some(TrackDescriptor { uuid: self.tracks, name, ..track.clone() });
        self.add(TracePacket { track_descriptor, ..TracePacket::default() });
        self.tracks
    }

    /// A track's slices must nest, so one that does not goes on a twin, which Perfetto shows with it.
    pub fn slices(&mut self, track: &TrackDescriptor, mut slices: Vec<Slice>) {
        slices.sort_by_key(|slice| (slice.span.start, Reverse(slice.span.end)));
        // Each has the ends of its open slices, outermost first.
        let mut twins = Vec::<(u64, Vec<u64>)>::new();
        for Slice { span, name, details } in slices {
            let has_room = |(_, ends): &(u64, Vec<u64>)| {
                ends.iter().rfind(|end| **end > span.start).is_none_or(|end| *end >= span.end)
            };
            let index = twins.iter().position(has_room).unwrap_or(twins.len());
            if index == twins.len() {
                twins.push((self.track(track), Vec::new()));
            }
            let (track_uuid, ends) = &mut twins[index];
            self.close(*track_uuid, ends, span.start);
            ends.push(span.end);
            let begin = TrackEvent {
                r#type: SLICE_BEGIN,
                track_uuid: *track_uuid,
                name_iid: name,
                debug_annotations: details,
            };
            self.add_at(span.start, TracePacket { track_event: Some(begin), ..Default::default() });
        }
        twins.iter_mut().for_each(|(track, ends)| self.close(*track, ends, u64::MAX));
    }

    fn close(&mut self, track_uuid: u64, ends: &mut Vec<u64>, until: u64) {
        while let Some(time) = ends.pop_if(|end| *end <= until) {
            let end = TrackEvent { r#type: SLICE_END, track_uuid, ..TrackEvent::default() };
            self.add_at(time, TracePacket { track_event: Some(end), ..TracePacket::default() });
        }
    }

    /// The texts go ahead of the packets that use them.
    pub fn finish(self) -> Vec<u8> {
        let function_names = self.functions.into_list();
        let frame = |&InternedString { iid, .. }: &InternedString| Frame {
            iid,
            function_name_id: iid,
            mapping_id: MAPPING,
            rel_pc: iid,
        };
        let interned_data = Some(InternedData {
            event_names: self.names.into_list(),
            debug_annotation_names: self.keys.into_list(),
            debug_annotation_string_values: self.values.into_list(),
            frames: function_names.iter().map(frame).collect(),
            function_names,
            callstacks: self.callstacks,
            mappings: vec![Mapping { iid: MAPPING }],
        });
        let (mut start, mut packets) = (Self::default(), self.packets);
        start.add(TracePacket {
            interned_data,
            sequence_flags: STATE_CLEARED,
            ..Default::default()
        });
        packets.splice(..0, start.packets);
        packets
    }
}

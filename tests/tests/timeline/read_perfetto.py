"""Prints a Perfetto trace as JSON, and fails on any field that Perfetto's schema lacks."""

import importlib
import json
import sys


def main() -> None:
    # The type checker runs without these packages.
    schema = importlib.import_module("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
    json_format = importlib.import_module("google.protobuf.json_format")
    trace = schema.Trace()
    with open(sys.argv[1], "rb") as file:
        trace.ParseFromString(file.read())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    if trace.ByteSize() != size:
        sys.exit("the trace has fields or values that the schema does not know")
    plain = json_format.MessageToDict(trace, preserving_proto_field_name=True)
    # The schema has these texts as bytes, which would come out in Base64.
    texts = trace.packet[0].interned_data.debug_annotation_string_values
    plain["packet"][0]["interned_data"]["debug_annotation_string_values"] = [it.str.decode() for it in texts]
    print(json.dumps(plain))


main()

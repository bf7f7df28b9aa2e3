"""ptars alone, on framed values: the counterpart of bench/decode.cc.

Usage: python -m bench.peers.ptars_decode SCHEMA RECORDS PASSES OUTPUT

Each batch goes to its Rust code as one Arrow array, so no Python runs for a record.
"""

import sys
import time
from pathlib import Path

import ptars
import pyarrow as pa

from testbed.protobuf import compile_message

BATCH_ROWS = 8192


def read_batches(records: Path) -> list[pa.Array]:
    data, values, start = records.read_bytes(), [], 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "little")
        values.append(data[start + 4 : end])
        start = end
    starts = range(0, len(values), BATCH_ROWS)
    return [pa.array(values[start : start + BATCH_ROWS], pa.binary()) for start in starts]


def main(schema: str, records: str, passes: str, output: str) -> None:
    descriptor = compile_message(Path(schema)).DESCRIPTOR
    config = ptars.PtarsConfig(timestamp_unit="us", confluent_wire_policy="protobuf")
    handler = ptars.HandlerPool([descriptor.file], config).get_for_message(descriptor)
    batches = read_batches(Path(records))
    with pa.ipc.new_stream(output, handler.schema()) as stream:
        for batch in batches:
            stream.write_batch(handler.array_to_record_batch(batch))

    started = time.process_time()
    for _ in range(int(passes)):
        for batch in batches:
            handler.array_to_record_batch(batch)
    print(time.process_time() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])

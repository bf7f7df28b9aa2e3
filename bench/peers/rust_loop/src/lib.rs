//! What the Rust peers share.

use std::{error::Error, fs, fs::File};

use arrow_array::RecordBatch;
use arrow_avro::{
    reader::{Decoder, ReaderBuilder},
    schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore},
};
use arrow_ipc::writer::StreamWriter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const BATCH_ROWS: usize = 8192;

/// Reads values that are framed with `id`.
pub fn avro_decoder(id: u32, schema_file: &str) -> Result<Decoder, Box<dyn Error>> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    let schema = AvroSchema::new(fs::read_to_string(schema_file)?);
    store.set(Fingerprint::Id(id), schema)?;
    Ok(ReaderBuilder::new()
        .with_batch_size(BATCH_ROWS)
        .with_writer_schema_store(store)
        .with_active_fingerprint(Fingerprint::Id(id))
        .build_decoder()?)
}

fn cpu_s() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The counterpart of bench/decode.cc, with the same last arguments: RECORDS PASSES OUTPUT.
pub fn time_decoding(
    args: &[String],
    mut decode: impl FnMut(&[&[u8]]) -> Result<RecordBatch, Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    let [records, passes, output] = args else {
        return Err("wrong number of arguments".into());
    };
    let bytes = fs::read(records)?;
    let mut values = Vec::new();
    let mut rest = bytes.as_slice();
    while let Some((size, tail)) = rest.split_first_chunk() {
        let (value, tail) = tail.split_at(u32::from_le_bytes(*size) as usize);
        values.push(value);
        rest = tail;
    }

    let mut writer = StreamWriter::try_new(File::create(output)?, &decode(&values[..1])?.schema())?;
    for batch in values.chunks(BATCH_ROWS) {
        writer.write(&decode(batch)?)?;
    }
    writer.finish()?;

    let started = cpu_s();
    for _ in 0..passes.parse::<u32>()? {
        for batch in values.chunks(BATCH_ROWS) {
            std::hint::black_box(decode(batch)?);
        }
    }
    println!("{}", cpu_s() - started);
    Ok(())
}

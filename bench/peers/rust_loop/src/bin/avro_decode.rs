//! arrow-avro alone, on values that are framed with the id 1.
//!
//! Usage: avro_decode SCHEMA RECORDS PASSES OUTPUT

use std::{env, error::Error};

use rust_loop::{avro_decoder, time_decoding};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let (schema, args) = args.split_first().ok_or("too few arguments")?;
    let mut decoder = avro_decoder(1, schema)?;
    time_decoding(args, |values| {
        for value in values {
            decoder.decode(value)?;
        }
        Ok(decoder.flush()?.ok_or("no rows")?)
    })
}

//! The plainest fast way from a JSON or Avro topic to Parquet: one file, no catalog, no commits.
//!
//! Usage: rust_loop [--avro ID SCHEMA] BROKERS TOPIC PARTITIONS RECORDS FILE NAME:TYPE[:dictionary]...

use std::{env, error::Error, fs::File, sync::Arc, time::Duration};

use arrow_array::RecordBatch;
use arrow_json::ReaderBuilder;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
};
use rust_loop::{BATCH_ROWS, avro_decoder};

enum Decoder {
    Json(arrow_json::reader::Decoder),
    Avro(arrow_avro::reader::Decoder),
}

impl Decoder {
    fn decode(&mut self, value: &[u8]) -> Result<usize, Box<dyn Error>> {
        Ok(match self {
            Self::Json(decoder) => decoder.decode(value)?,
            Self::Avro(decoder) => decoder.decode(value)?,
        })
    }

    fn flush(&mut self) -> Result<Option<RecordBatch>, Box<dyn Error>> {
        Ok(match self {
            Self::Json(decoder) => decoder.flush()?,
            Self::Avro(decoder) => decoder.flush()?,
        })
    }
}

fn arrow_type(sql_type: &str) -> Result<DataType, String> {
    Ok(match sql_type {
        "BIGINT" => DataType::Int64,
        "BOOLEAN" => DataType::Boolean,
        "DOUBLE" => DataType::Float64,
        "TIMESTAMPTZ" => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        "VARCHAR" => DataType::Utf8,
        other => return Err(format!("unknown type {other}")),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let (avro, args) = match args.as_slice() {
        [flag, id, schema, rest @ ..] if flag == "--avro" => {
            (Some(avro_decoder(id.parse()?, schema)?), rest)
        }
        all => (None, all),
    };
    let [brokers, topic, partitions, records, file, columns @ ..] = args else {
        return Err("too few arguments".into());
    };
    let records: usize = records.parse()?;

    let mut fields = Vec::new();
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    for column in columns {
        let (name, rest) = column.split_once(':').ok_or("a column has no type")?;
        let sql_type = rest.trim_end_matches(":dictionary");
        fields.push(Field::new(name, arrow_type(sql_type)?, true));
        properties = properties.set_column_dictionary_enabled(name.into(), sql_type != rest);
    }
    let (schema, mut decoder) = match avro {
        Some(decoder) => (decoder.schema(), Decoder::Avro(decoder)),
        None => {
            let schema = Arc::new(Schema::new(fields));
            let builder = ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS);
            (schema, Decoder::Json(builder.build_decoder()?))
        }
    };
    let mut writer = ArrowWriter::try_new(File::create(file)?, schema, Some(properties.build()))?;

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "5")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions.parse()? {
        assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&assignment)?;

    for count in 1..=records {
        let message = consumer
            .poll(Duration::from_secs(60))
            .ok_or("the topic ended early")??;
        decoder.decode(message.payload().ok_or("a record has no value")?)?;
        if (count % BATCH_ROWS == 0 || count == records)
            && let Some(batch) = decoder.flush()?
        {
            writer.write(&batch)?;
        }
    }
    writer.close()?;
    Ok(())
}

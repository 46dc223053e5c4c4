//! `corelog produce`: each line of the input becomes a record.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use kafka_protocol::ResponseError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;

use super::lines::Lines;
use super::options::{self, Common};
use super::output::{Text, counted, report};
use crate::client::ClientError;
use crate::client::producer::Producer;
use crate::client::send_queue::{Batching, NewRecord};
use crate::types::{Codec, PartitionId, Timestamp};
use crate::wire::records::Header;

const READ_BYTES: usize = 256 << 10;
/// A pause in the input that is this long sends what there is.
const PAUSE: Duration = Duration::from_millis(5);
/// Input that trickles without such a pause is sent this often.
const LINGER: Duration = Duration::from_millis(100);
const CODECS: [(&str, Codec); 5] = [
    ("none", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::Snappy),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
];

/// Write each line of the input to a topic as a record
///
/// Records are written once each and in order, and success means that all are acknowledged. A key
/// goes to the same partition as with Kafka's Java producer. Blank lines are skipped.
#[derive(clap::Args)]
#[command(after_help = r"Examples:
  echo hello | corelog produce greetings
  corelog produce device-data readings.tsv --key-separator '\t' --compression zstd
  echo 'user-7=' | corelog produce users -K = --null-value ''")]
pub struct Args {
    /// The topic, which the broker creates if its settings allow that
    topic: String,

    /// The file to read [default: standard input]
    file: Option<PathBuf>,

    /// Give every record this key
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,

    /// Take the key from each line, up to the first SEPARATOR; \t is a tab
    #[arg(short = 'K', long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new().map(|text| text.replace(r"\t", "\t")))]
    key_separator: Option<String>,

    /// Send a value that equals TEXT as null, which deletes its key from a compacted topic
    #[arg(long, value_name = "TEXT")]
    null_value: Option<String>,

    /// Give every record this header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = options::name_and_value)]
    header: Vec<(String, String)>,

    /// Write to this partition, whatever the key
    #[arg(short, long, value_parser = options::partition)]
    partition: Option<PartitionId>,

    /// How to compress the batches
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    compression: Codec,

    /// The largest batch of several records, before compression
    #[arg(long, value_name = "BYTES", default_value_t = 256 << 10)]
    batch_bytes: usize,

    /// Send the bytes between line feeds as they are: carriage returns, blank lines, non-text
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    common: Common,
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(CODECS.map(|(name, _)| name)).map(|chosen| {
        CODECS
            .iter()
            .find(|(name, _)| *name == chosen)
            .expect("a possible value")
            .1
    })
}

pub fn run(args: Args) -> Result<()> {
    let input = match args.file.as_ref().filter(|path| *path != "-") {
        Some(path) => {
            File::open(path).with_context(|| format!("cannot open {}", path.display()))?
        }
        // Unbuffered, so that its readiness tells whether more input is waiting.
        None => io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    let mut client = args.common.connect()?;
    let topic = client.await_topic(&args.topic, true)?;
    topic.select(args.partition.as_slice())?;
    let batching = Batching {
        codec: args.compression,
        batch_bytes: args.batch_bytes,
    };
    let mut producer = Producer::new(client, topic, batching)?;

    let outcome = match send_lines(&args, input, &mut producer) {
        Err(error) if error.is::<ClientError>() => Err(with_advice(error)),
        // What came before a bad line is written, so that the user knows where to resume.
        read => producer
            .flush()
            .map_err(|error| with_advice(error.into()))
            .and(read),
    };
    let records = producer.acknowledged_records();
    let written = counted(records, "record");
    outcome.with_context(|| format!("stopped with {written} acknowledged"))?;
    report(
        args.common.json,
        &json!({"topic": args.topic, "records": records}),
        |_| Text::default().line(format_args!("Wrote {written} to '{}'.", args.topic)),
    )
}

fn send_lines(args: &Args, mut input: File, producer: &mut Producer) -> Result<()> {
    let headers = args.header.iter().map(|(name, value)| Header {
        name: name.as_bytes(),
        value: Some(value.as_bytes()),
    });
    let headers: Vec<_> = headers.collect();
    let null_value = args.null_value.as_ref().map(String::as_bytes);
    let (mut lines, mut buffer) = (Lines::new(args.raw), vec![0; READ_BYTES]);
    let mut last_sent = Instant::now();
    loop {
        let size = input.read(&mut buffer).context("cannot read the input")?;
        let timestamp = Timestamp::now();
        lines.feed(&buffer[..size], |number, line| {
            let (key, value) = key_and_value(args, number, line)?;
            let value = Some(value).filter(|value| Some(*value) != null_value);
            Ok(producer.push(
                args.partition,
                &NewRecord {
                    timestamp,
                    key,
                    value,
                    headers: &headers,
                },
            )?)
        })?;
        if size == 0 {
            return Ok(());
        } else if pauses(&input) {
            producer.flush()?;
        } else if last_sent.elapsed() >= LINGER {
            producer.send()?;
            last_sent = Instant::now();
        }
    }
}

fn key_and_value<'a>(
    args: &'a Args,
    number: u64,
    line: &'a [u8],
) -> Result<(Option<&'a [u8]>, &'a [u8])> {
    let Some(separator) = &args.key_separator else {
        return Ok((args.key.as_ref().map(String::as_bytes), line));
    };
    let at = line
        .windows(separator.len())
        .position(|window| window == separator.as_bytes());
    let at = at.with_context(|| format!("line {number} has no key separator '{separator}'"))?;
    Ok((Some(&line[..at]), &line[at + separator.len()..]))
}

fn pauses(input: &File) -> bool {
    let mut watched = [PollFd::new(input, PollFlags::IN)];
    poll(&mut watched, Timespec::try_from(PAUSE).ok().as_ref()) != Ok(1)
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().and_then(ClientError::code) {
        Some(ResponseError::MessageTooLarge) => {
            anyhow!(
                "{error}; raise the topic's max.message.bytes, or if no single line is that long, lower --batch-bytes"
            )
        }
        _ => error,
    }
}

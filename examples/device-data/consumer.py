"""One member of a group. Reports its rate and lag each second, and ends when readings stop."""

import argparse
import time

from confluent_kafka import Consumer, KafkaException

FIRST_READING_SECONDS = 20
QUIET_SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker")
    parser.add_argument("topic")
    parser.add_argument("group")
    parser.add_argument("--name", default="consumer")
    args = parser.parse_args()

    consumer = Consumer(
        {"bootstrap.servers": args.broker, "group.id": args.group, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([args.topic])
    total = quiet_seconds = 0
    try:
        while quiet_seconds < (QUIET_SECONDS if total else FIRST_READING_SECONDS):
            started = time.monotonic()
            count = read_until(consumer, started + 1)
            total += count
            if count:
                quiet_seconds = 0
                rate = count / (time.monotonic() - started)
                held = sorted(partition.partition for partition in consumer.assignment())
                report(args.name, f"partitions {held}, {rate:,.0f} readings/s, lag {lag(consumer)}")
            else:
                quiet_seconds += 1
    finally:
        consumer.close()
    report(args.name, f"read {total:,} in all")


def read_until(consumer: Consumer, deadline: float) -> int:
    count = 0
    while time.monotonic() < deadline:
        for message in consumer.consume(1000, 0.1):
            if error := message.error():
                raise KafkaException(error)
            count += 1
    return count


def lag(consumer: Consumer) -> int:
    """The readings that this member's partitions hold beyond its positions, as last fetched."""
    positions = [it for it in consumer.position(consumer.assignment()) if it.offset >= 0]
    return sum(consumer.get_watermark_offsets(it, cached=True)[1] - it.offset for it in positions)


def report(name: str, text: str) -> None:
    # One write, so that lines of several members do not mix.
    print(f"{name:>8}: {text}\n", end="", flush=True)


if __name__ == "__main__":
    main()

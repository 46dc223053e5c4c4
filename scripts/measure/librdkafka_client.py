"""Produces or consumes through librdkafka.

Usage: produce|consume ADDRESS TOPIC RECORDS [SETTING=VALUE]...
"""

import json
import random
import sys
from itertools import cycle, islice

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

PATIENCE_S = 60


def produce(settings: dict[str, str], topic: str, records: int) -> None:
    errors: list[KafkaError] = []
    producer = Producer(
        {
            **settings,
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    for value in islice(cycle(readings()), records):
        while True:
            try:
                producer.produce(topic, value)
                break
            except BufferError:
                producer.poll(0.005)
    if producer.flush(PATIENCE_S) or errors:
        sys.exit(f"not every record was delivered: {errors[:1]}")


def readings() -> list[bytes]:
    """JSON values of about 500 bytes."""
    dice = random.Random(1)
    return [
        json.dumps({f"sensor_{it}": round(dice.gauss(20, 5), 2) for it in range(26)}).encode()
        for _ in range(2000)
    ]


def consume(settings: dict[str, str], topic: str, records: int) -> None:
    consumer = Consumer({**settings, "group.id": topic, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    while records > 0:
        messages = consumer.consume(min(records, 10_000), PATIENCE_S)
        if not messages:
            sys.exit(f"{records} records did not arrive")
        for message in messages:
            if error := message.error():
                raise KafkaException(error)
        records -= len(messages)
    consumer.close()


if __name__ == "__main__":
    action, address, topic_name, count, *pairs = sys.argv[1:]
    given = {"bootstrap.servers": address} | dict(pair.split("=", 1) for pair in pairs)
    {"produce": produce, "consume": consume}[action](given, topic_name, int(count))

"""librdkafka through confluent-kafka, behind the commands in README.md."""

import sys
import threading

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

import commands


def produce(address: str, topic: str, codec: str) -> None:
    producer = Producer(
        {"bootstrap.servers": address, "compression.type": codec, "enable.idempotence": True}
    )
    outcomes = []
    for key, value in commands.input_records():
        producer.produce(
            topic,
            value,
            key,
            headers={"codec": codec},
            on_delivery=lambda error, _: outcomes.append(error),
        )
    producer.flush()
    if failures := [error for error in outcomes if error is not None]:
        sys.exit(f"{len(failures)} records failed: {failures[0]}")


def consume(address: str, topic: str, partitions: int, count: int) -> None:
    # confluent-kafka demands a group id. With these settings it never uses the group.
    consumer = open_consumer(address, "unused", {"enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
    while count > 0:
        count -= poll(consumer)
    consumer.close()


def member(address: str, topic: str, group: str, protocol: str, stopped: threading.Event) -> None:
    settings = {"group.protocol": protocol, "auto.commit.interval.ms": 200}
    if protocol == "classic":
        settings["heartbeat.interval.ms"] = 500
        settings["partition.assignment.strategy"] = "cooperative-sticky"
    consumer = open_consumer(address, group, settings)
    consumer.subscribe([topic])
    held = set()
    while not stopped.is_set():
        poll(consumer)
        if held != (now := {partition.partition for partition in consumer.assignment()}):
            held = now
            commands.print_assignment(held)
    consumer.close()


def open_consumer(address: str, group: str, settings: dict[str, object]) -> Consumer:
    common = {"bootstrap.servers": address, "auto.offset.reset": "earliest", "check.crcs": True}
    return Consumer({**common, "group.id": group, **settings})


def poll(consumer: Consumer) -> int:
    messages = consumer.consume(1000, 0.1)
    for m in messages:
        if m.error():
            raise KafkaException(m.error())
        commands.print_record(m.partition(), m.offset(), m.key(), m.value(), m.headers())
    return len(messages)


if __name__ == "__main__":
    commands.run(produce, consume, member)

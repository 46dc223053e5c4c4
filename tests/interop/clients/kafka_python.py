"""kafka-python, behind the commands in README.md."""

import threading

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

import commands


def produce(address: str, topic: str, codec: str) -> None:
    producer = KafkaProducer(
        bootstrap_servers=address, compression_type=None if codec == "none" else codec
    )
    acknowledgements = [
        producer.send(topic, value, key, headers=[("codec", codec.encode())])
        for key, value in commands.input_records()
    ]
    for acknowledgement in acknowledgements:
        acknowledgement.get()
    producer.close()


def consume(address: str, topic: str, partitions: int, count: int) -> None:
    with KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic, partition) for partition in range(partitions)])
        while count > 0:
            count -= poll(consumer)


def member(address: str, topic: str, group: str, _protocol: str, stopped: threading.Event) -> None:
    with KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=200,
        heartbeat_interval_ms=500,
    ) as consumer:
        held = set()
        while not stopped.is_set():
            poll(consumer)
            if held != (now := {partition.partition for partition in consumer.assignment()}):
                held = now
                commands.print_assignment(held)


def poll(consumer: KafkaConsumer) -> int:
    records = [record for batch in consumer.poll(100).values() for record in batch]
    for r in records:
        commands.print_record(r.partition, r.offset, r.key, r.value, r.headers)
    return len(records)


if __name__ == "__main__":
    commands.run(produce, consume, member)

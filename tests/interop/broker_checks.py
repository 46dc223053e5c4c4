"""Checks of the broker as a process: a crash, its files, its system calls and its settings file."""

import re
import time

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from programs import KAFKA, SOURCES
from stage import PATIENCE_S, Corelog, Stage, await_listening, eventually, free_address, run
from topic import QUIET, Topic

RECORDS = 1_000_000
DEVICES = 1000


def request_table(stage: Stage) -> None:
    """Real Kafka still gives the answers that `cargo test` expects from corelog."""
    address = stage.options.bootstrap_server
    if not address:
        address = free_address()
        port = address.rpartition(":")[2]
        kafka = stage.spawn("kafka", [KAFKA, "serve", "--port", port, "--data-dir", stage.home])
        await_listening(kafka, address)
    command = [stage.options.request_table, "--quiet", "--test-threads=4", "conformance::"]
    output = run(command, patience_s=600, CORELOG_TEST_BROKER=address)
    assert re.search(r"ok\. [1-9]\d* passed", output), output


def device_data(stage: Stage) -> None:
    """A million records survive kill -9 in mid-write, and Kafka's own tool reads the segments."""
    broker = stage.own_broker()
    broker.start(shards=2)
    topic = Topic(broker.address, "device-data", 6, **{"segment.bytes": str(4 << 20)})
    write_through_a_crash(broker, topic)
    read_each_device_in_order(topic)
    broker.stop()

    segments = sorted(broker.data.glob("device-data-*/*.log"))
    assert len(segments) > topic.partitions, "no segment was rolled"
    dump = run([KAFKA, "dump-log", "--files", ",".join(map(str, segments))])
    batches = re.findall(r"^baseOffset: .* count: (\d+) .* isvalid: true$", dump, re.MULTILINE)
    assert sum(map(int, batches)) == RECORDS, f"{sum(map(int, batches))} records in valid batches"
    assert "invalid bytes" not in dump, "a segment has bytes after its last batch"


def write_through_a_crash(broker: Corelog, topic: Topic) -> None:
    """Returns once every record is acknowledged. The producer resends what the crash cut off."""
    acknowledged = 0

    def delivered(error: KafkaError | None, _: Message) -> None:
        nonlocal acknowledged
        assert error is None, error
        acknowledged += 1

    settings = {"enable.idempotence": True, "message.timeout.ms": PATIENCE_S * 1000}
    producer = Producer({"bootstrap.servers": topic.address, **settings, **QUIET})
    for number in range(RECORDS):
        reading, device = divmod(number, DEVICES)
        producer.produce(topic.name, value_of(reading), f"device-{device}", on_delivery=delivered)
        if number == RECORDS // 2:
            broker.kill()
            broker.start(shards=3)
        if device == 0:
            producer.poll(0)
            while len(producer) > 50_000:
                producer.poll(0.1)
    producer.flush()
    assert acknowledged == RECORDS, f"{acknowledged} records were acknowledged"


def read_each_device_in_order(topic: Topic) -> None:
    stored = sum(topic.end_offsets())
    assert stored == RECORDS, f"the topic holds {stored} records"
    settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True}
    consumer = Consumer({"bootstrap.servers": topic.address, **settings, **QUIET})
    consumer.assign([TopicPartition(topic.name, index, 0) for index in range(topic.partitions)])
    readings = {f"device-{device}".encode(): 0 for device in range(DEVICES)}
    deadline = time.monotonic() + PATIENCE_S
    while sum(readings.values()) < RECORDS:
        assert time.monotonic() < deadline, f"read only {sum(readings.values())} records"
        for message in consumer.consume(10_000, 0.1):
            assert message.error() is None, message.error()
            key, value = message.key(), message.value()
            assert value == value_of(readings[key]), f"{key}: {value} in place of {readings[key]}"
            readings[key] += 1
    consumer.close()
    assert set(readings.values()) == {RECORDS // DEVICES}


def value_of(reading: int) -> bytes:
    return b'{"reading":%d,"celsius":21.5,"status":"nominal"}' % reading


def system_calls(stage: Stage) -> None:
    """Segments are opened with O_DIRECT, and a backlog leaves them by sendfile."""
    broker = stage.own_broker()
    broker.start()
    topic = Topic(broker.address, "backlog", 1, **{"segment.bytes": str(1 << 20)})
    topic.write(30_000)
    broker.stop()

    # The restart empties the tail cache. -D leaves the broker our child; -y names the files.
    trace = stage.home / "trace"
    calls = "trace=open,openat,sendfile"
    broker.start(under=["strace", "-D", "-f", "-y", "-e", calls, "-o", trace])
    topic.verify(topic.read())
    broker.stop()
    eventually("the end of the trace", lambda: "+++ exited" in trace.read_text())
    on_segments = re.findall(r"^.*backlog-0/\d{20}\.log.*$", trace.read_text(), re.MULTILINE)
    assert any("sendfile(" in call for call in on_segments), "no segment went out by sendfile"
    assert any(re.search(r"\bO_DIRECT\b", call) for call in on_segments), "no O_DIRECT"


def shipped_properties(stage: Stage) -> None:
    """A file with the keys of the server.properties that Kafka ships starts a working broker."""
    broker, controller = stage.own_broker(), free_address()
    listeners = f"PLAINTEXT://{broker.address},CONTROLLER://{controller}"
    overrides = [
        f"listeners={listeners}",
        f"advertised.listeners={listeners}",
        f"controller.quorum.bootstrap.servers={controller}",
    ]
    broker.launch([SOURCES / "server.properties"], overrides)
    topic = Topic(broker.address, "shipped", 2)
    topic.write(100)
    topic.verify(topic.read())
    broker.stop()

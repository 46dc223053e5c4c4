"""Kafka's own command-line tools, with their output checked."""

import json
import re
import time

from programs import KAFKA
from stage import Stage, eventually, run, unique
from topic import Topic


def tool(address: str, name: str, arguments: str, text: str = "") -> str:
    return run([KAFKA, name, "--bootstrap-server", address, *arguments.split()], text)


def expect(output: str, *patterns: str) -> None:
    for pattern in patterns:
        assert re.search(pattern, output, re.MULTILINE), f"no {pattern!r} in:\n{output}"


def rows(output: str) -> list[dict[str, str]]:
    """The one table in the output, by the names of its columns."""
    header, *lines = (line.split() for line in output[output.index("GROUP") :].strip().splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def column(output: str, name: str) -> list[int]:
    return [int(row[name]) for row in sorted(rows(output), key=lambda row: row["PARTITION"])]


def topics(stage: Stage) -> None:
    address, name = stage.start_broker(), unique("topics")

    def command(arguments: str) -> str:
        return tool(address, "topics", f"{arguments} --topic {name}")

    expect(command("--create --partitions 2 --config retention.ms=12345"), f"Created topic {name}")
    assert command("--list").split() == [name]
    command("--alter --partitions 3")
    expect(
        command("--describe"),
        rf"^Topic: {name}\s+TopicId: \S{{22}}\s+PartitionCount: 3\s+ReplicationFactor: 1\s",
        r"Configs: \S*retention\.ms=12345",
        *(rf"Partition: {index}\s+Leader: (\d+)\s+Replicas: \1\s+Isr: \1" for index in range(3)),
    )
    command("--delete")
    assert name not in tool(address, "topics", "--list").split()


def configs(stage: Stage) -> None:
    topic = Topic(stage.start_broker(), unique("configs"), 1, **{"segment.ms": "60000"})
    of_topic = f"--entity-type topics --entity-name {topic.name}"
    of_group = f"--entity-type groups --entity-name {unique('group')}"
    of_brokers = "--entity-type brokers --entity-default"

    def command(arguments: str) -> str:
        return tool(topic.address, "configs", arguments)

    changes = "--add-config retention.ms=5000,cleanup.policy=[compact,delete]"
    command(f"{of_topic} --alter {changes} --delete-config segment.ms")
    command(f"{of_group} --alter --add-config consumer.session.timeout.ms=50000")
    if stage.broker:
        # Only on a broker of our own, since this reaches every topic.
        command(f"{of_brokers} --alter --add-config message.max.bytes=2000000")
        stage.broker.kill()
        stage.broker.start()
        expect(command(f"{of_brokers} --describe"), r"^\s+message\.max\.bytes=2000000 ")
    described = command(f"{of_topic} --describe --all")
    expect(
        described,
        r"^\s+retention\.ms=5000 .*DYNAMIC_TOPIC_CONFIG",
        r"^\s+cleanup\.policy=compact,delete ",
        r"^\s+segment\.ms=604800000 ",
    )
    if stage.broker:
        expect(described, r"^\s+max\.message\.bytes=2000000 .*DYNAMIC_DEFAULT_BROKER_CONFIG")
    expect(command(f"{of_group} --describe"), r"^\s+consumer\.session\.timeout\.ms=50000 ")


def console(stage: Stage) -> None:
    topic = Topic(stage.start_broker(), unique("console"), 1)
    lines = [f"origin:console\tkey-{number}\tvalue {number}" for number in range(100)]
    parsing = "--reader-property parse.key=true --reader-property parse.headers=true"
    tool(topic.address, "console-producer", f"--topic {topic.name} {parsing}", "\n".join(lines))
    reading = f"--topic {topic.name} --formatter-property print.key=true"
    reading += " --formatter-property print.headers=true"
    read = tool(topic.address, "console-consumer", f"{reading} --from-beginning --max-messages 100")
    assert read.splitlines() == lines, read
    one = "--partition 0 --offset 42 --max-messages 1"
    read = tool(topic.address, "console-consumer", f"{reading} {one}")
    assert read.splitlines() == [lines[42]], read


def consumer_groups(stage: Stage) -> None:
    topic, group = Topic(stage.start_broker(), unique("lag"), 2), unique("group")

    def command(arguments: str) -> str:
        return tool(topic.address, "consumer-groups", f"{arguments} --group {group}")

    topic.write(100)
    read = topic.end_offsets()
    reading = f"--bootstrap-server {topic.address} --topic {topic.name} --group {group}"
    reading += " --from-beginning --command-property auto.commit.interval.ms=200"
    consumer = stage.spawn("consumer", [KAFKA, "console-consumer", *reading.split()])
    eventually("the consumer's commits", lambda: topic.committed_offsets(group) == read)
    [member] = rows(command("--describe --members"))
    assert (member["CLIENT-ID"], member["#PARTITIONS"]) == ("console-consumer", "2"), member
    consumer.terminate()
    consumer.wait()

    topic.write(60)
    ends = topic.end_offsets()
    described = command("--describe")
    assert column(described, "CURRENT-OFFSET") == read, described
    assert column(described, "LOG-END-OFFSET") == ends, described
    assert sum(column(described, "LAG")) == 60, described

    reset = f"--reset-offsets --topic {topic.name}"
    assert column(command(f"{reset} --to-earliest --dry-run"), "NEW-OFFSET") == [0, 0]
    assert topic.committed_offsets(group) == read
    shifted = [offset - 5 for offset in read]
    assert column(command(f"{reset} --shift-by -5 --execute"), "NEW-OFFSET") == shifted
    assert topic.committed_offsets(group) == shifted

    assert group in tool(topic.address, "consumer-groups", "--list").split()
    expect(command("--delete"), "was successful")
    assert max(topic.committed_offsets(group)) < 0


def offsets(stage: Stage) -> None:
    """kafka-get-offsets, kafka-delete-records and kafka-log-dirs."""
    topic = Topic(stage.start_broker(), unique("offsets"), 2)

    def offsets_at(when: str | int) -> list[int]:
        listed = tool(topic.address, "get-offsets", f"--topic {topic.name} --time {when}")
        return [int(line.rpartition(":")[2]) for line in sorted(listed.split())]

    topic.write(100)
    halfway, between_ms = topic.end_offsets(), time.time_ns() // 1_000_000 + 1
    topic.write(100)
    assert sum(offsets_at("latest")) == 200
    assert offsets_at(between_ms) == halfway

    plan = stage.home / "delete.json"
    trim = {"topic": topic.name, "partition": 1, "offset": 7}
    plan.write_text(json.dumps({"version": 1, "partitions": [trim]}))
    deleted = tool(topic.address, "delete-records", f"--offset-json-file {plan}")
    expect(deleted, rf"{topic.name}-1\s+low_watermark: 7$")
    assert offsets_at("earliest") == [0, 7]
    if stage.broker:
        stage.broker.kill()
        stage.broker.start()
        assert offsets_at("earliest") == [0, 7], "the new log start did not survive kill -9"

    sizes = tool(topic.address, "log-dirs", f"--describe --topic-list {topic.name}")
    expect(sizes, rf'"partition":"{topic.name}-0","size":[1-9]')

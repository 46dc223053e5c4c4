"""The command lines of the client programs and of Kafka's tools."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
ROOT = SOURCES.parent.parent
CACHE = Path(os.environ["INTEROP_CACHE"])
KAFKA = ROOT / "scripts/kafka"

# These JVMs live for seconds: the optimising compiler would only take CPU time from the others.
ENVIRONMENT = {**os.environ, "KAFKA_OPTS": "-XX:TieredStopAtLevel=1"}

Command = list[str | Path]


@dataclass(frozen=True)
class Client:
    """A program with the commands in clients/README.md."""

    command: Command
    protocols: tuple[str, ...] = ("classic",)


BOTH_PROTOCOLS = ("classic", "consumer")
CLIENTS = {
    "java": Client([KAFKA, "java", SOURCES / "clients/JavaClient.java"], BOTH_PROTOCOLS),
    "librdkafka": Client([sys.executable, SOURCES / "clients/librdkafka.py"], BOTH_PROTOCOLS),
    "kafka-python": Client([sys.executable, SOURCES / "clients/kafka_python.py"]),
    "kcat": Client([SOURCES / "clients/kcat.sh"]),
    **{name: Client([CACHE / "go-clients", name]) for name in ("franz-go", "sarama", "kafka-go")},
}

"""What the Python client programs share: their arguments, input and output (see README.md)."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator


def run(
    produce: Callable[[str, str, str], None],
    consume: Callable[[str, str, int, int], None],
    member: Callable[[str, str, str, str, threading.Event], None],
) -> None:
    match sys.argv[1:]:
        case ["produce", address, topic, codec]:
            produce(address, topic, codec)
        case ["consume", address, topic, partitions, count]:
            consume(address, topic, int(partitions), int(count))
        case ["member", address, topic, group, protocol]:
            stopped = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stopped.set())
            member(address, topic, group, protocol, stopped)
        case arguments:
            sys.exit(f"no such command: {arguments}")


def input_records() -> Iterator[list[bytes]]:
    return (line.split() for line in sys.stdin.buffer)


def print_record(
    partition: int, offset: int, key: bytes, value: bytes, headers: Iterable[tuple[str, bytes]]
) -> None:
    pairs = ",".join(f"{name}={content.decode()}" for name, content in headers)
    print("record", partition, offset, key.decode(), value.decode(), pairs, flush=True)


def print_assignment(partitions: Iterable[int]) -> None:
    print("assigned", *partitions, flush=True)

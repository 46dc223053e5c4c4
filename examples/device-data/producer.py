"""Writes temperature readings. Their key is the device's id, so each device's stay in order."""

import argparse
import json
import random
import sys
import time

from confluent_kafka import KafkaError, Message, Producer

DEVICES = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker")
    parser.add_argument("topic")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=10, help="readings a second from each device")
    args = parser.parse_args()

    acknowledged = 0

    def on_delivery(error: KafkaError | None, _: Message) -> None:
        nonlocal acknowledged
        if error is not None:
            sys.exit(f"a reading was not stored: {error}")
        acknowledged += 1

    producer = Producer({"bootstrap.servers": args.broker, "enable.idempotence": True})
    started = time.monotonic()
    for number in range(args.seconds * args.rounds):
        for device in range(DEVICES):
            value = json.dumps({"number": number, "celsius": round(random.gauss(21, 2), 1)})
            producer.produce(args.topic, value, f"device-{device}", on_delivery=on_delivery)
        producer.flush()
        time.sleep(max(0, started + (number + 1) / args.rounds - time.monotonic()))
    print(f"producer: {acknowledged:,} readings from {DEVICES:,} devices are on disk")


if __name__ == "__main__":
    main()

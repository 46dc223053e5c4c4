"""The checks that every client goes through."""

from programs import Client
from stage import Stage, eventually, stop, unique
from topic import CODECS, Record, Topic, parse_records

PARTITIONS = 4
EVERY_PARTITION = set(range(PARTITIONS))


def records(client: Client, stage: Stage) -> None:
    """The client writes keyed records with headers in every codec, and reads them back."""
    topic = Topic(stage.start_broker(), unique("records"), PARTITIONS)
    for codec in CODECS:
        topic.write(2000, client, codec)
    topic.verify(topic.read(client))
    # A client that doubts the broker's versions turns compression off without an error.
    stored = topic.stored_codecs()
    assert stored == set(CODECS), f"only {sorted(stored)} reached the log"


class Member:
    def __init__(self, stage: Stage, name: str, client: Client, arguments: list[str]) -> None:
        self.name = name
        self.process = stage.spawn(name, [*client.command, "member", *arguments])
        self.path = stage.home / f"{name}.out"

    def output(self) -> str:
        """Whole lines only."""
        status = self.process.poll()
        assert not status, f"{self.name} ended with {status}"
        return self.path.read_text().rpartition("\n")[0]

    def records(self) -> list[Record]:
        return parse_records(self.output())

    def assignment(self) -> set[int]:
        changes = [line for line in self.output().splitlines() if line.startswith("assigned")]
        return set(map(int, changes[-1].split()[1:])) if changes else set()


def groups(client: Client, protocol: str, stage: Stage) -> None:
    """Members come and go, and the broker is killed. The group reads every record once."""
    topic = Topic(stage.start_broker(), unique("groups"), PARTITIONS)
    group = unique("group")
    members = []

    def join(name: str) -> Member:
        members.append(Member(stage, name, client, [topic.address, topic.name, group, protocol]))
        return members[-1]

    def read_so_far() -> list[Record]:
        return [record for member in members for record in member.records()]

    def catch_up(when: str) -> None:
        # With everything committed before each change, a repeated record is the broker's fault.
        ends = topic.end_offsets()
        eventually(f"the records {when}", lambda: len(read_so_far()) >= topic.count)
        eventually(f"the commits {when}", lambda: topic.committed_offsets(group) == ends)
        topic.verify(sorted(read_so_far()))

    topic.write(500)
    first = join("first")
    catch_up("for one member")

    second = join("second")
    eventually(
        "the members to hold half each",
        lambda: (
            len(first.assignment()) == len(second.assignment()) == PARTITIONS // 2
            and first.assignment() | second.assignment() == EVERY_PARTITION
        ),
    )
    topic.write(500)
    catch_up("for two members")
    assert {record.partition for record in second.records()} == second.assignment()

    stop(second.process)
    eventually("the first to take all back", lambda: first.assignment() == EVERY_PARTITION)
    topic.write(500)
    catch_up("after one left")

    if stage.broker:
        stage.broker.kill()
        stage.broker.start(shards=3)
        topic.write(500)
        catch_up("after kill -9")

    stop(first.process)
    if stage.broker:
        stage.broker.kill()
        stage.broker.start(shards=1)
    topic.write(500)
    third = join("third")
    catch_up("for a member that resumes from the stored offsets")
    stop(third.process)

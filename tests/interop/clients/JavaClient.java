import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own Java client, behind the commands in README.md. */
public final class JavaClient {
    private static final Duration POLL = Duration.ofMillis(100);

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[1]));
        switch (args[0]) {
            case "produce" -> produce(settings, args[2], args[3]);
            case "consume" -> consume(settings, args[2], Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            case "member" -> member(settings, args[2], args[3], args[4]);
            default -> throw new IllegalArgumentException("no command " + args[0]);
        }
    }

    private static void produce(Map<String, Object> settings, String topic, String codec) throws Exception {
        settings.put("compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<?>> acknowledgements = new ArrayList<>();
            new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> {
                String[] fields = line.split(" ");
                var record = new ProducerRecord<>(topic, fields[0], fields[1]);
                record.headers().add("codec", codec.getBytes(UTF_8));
                acknowledgements.add(producer.send(record));
            });
            for (var acknowledgement : acknowledgements) {
                acknowledgement.get();
            }
        }
    }

    private static void consume(Map<String, Object> settings, String topic, int partitions, int count) {
        try (var consumer = consumer(settings)) {
            consumer.assign(IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList());
            while (count > 0) {
                count -= print(consumer.poll(POLL));
            }
        }
    }

    private static void member(Map<String, Object> settings, String topic, String group, String protocol) {
        settings.putAll(Map.of("group.id", group, "group.protocol", protocol, "auto.commit.interval.ms", 200));
        if (protocol.equals("classic")) {
            settings.put("heartbeat.interval.ms", 500);
        }
        // A shutdown hook would end the JVM with status 143.
        var running = new AtomicBoolean(true);
        sun.misc.Signal.handle(new sun.misc.Signal("TERM"), signal -> running.set(false));
        try (var consumer = consumer(settings)) {
            consumer.subscribe(List.of(topic));
            Set<TopicPartition> held = Set.of();
            while (running.get()) {
                print(consumer.poll(POLL));
                if (!held.equals(consumer.assignment())) {
                    held = Set.copyOf(consumer.assignment());
                    var line = new StringJoiner(" ").add("assigned");
                    held.forEach(partition -> line.add(Integer.toString(partition.partition())));
                    System.out.println(line);
                }
            }
        }
    }

    private static KafkaConsumer<String, String> consumer(Map<String, Object> settings) {
        settings.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    private static int print(ConsumerRecords<String, String> records) {
        for (var record : records) {
            var headers = new StringJoiner(",");
            record.headers().forEach(header -> headers.add(header.key() + "=" + new String(header.value(), UTF_8)));
            System.out.println("record " + record.partition() + " " + record.offset() + " " + record.key() + " "
                    + record.value() + " " + headers);
        }
        return records.count();
    }
}

//! The cost of a message between two cores, alone and in batches that share a wake-up.

use std::sync::{Arc, mpsc};

use corelog::runtime::{Control, CoreOptions, Mailbox, machine, start_core};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

/// Goes to and fro between the cores.
struct Ball {
    hops_left: u64,
    done: mpsc::Sender<()>,
}

fn between_cores(criterion: &mut Criterion) {
    let cpus = machine::allowed_cpus().unwrap();
    let control = Control::new(cpus.clone(), 2).unwrap();
    let mailboxes = Arc::new([Mailbox::<Ball>::default(), Mailbox::default()]);
    for own in 0..2 {
        let mailboxes = mailboxes.clone();
        let play = async move || {
            let answer = |mut ball: Ball| match ball.hops_left {
                0 => ball.done.send(()).unwrap(),
                _ => {
                    ball.hops_left -= 1;
                    mailboxes[1 - own].send(ball);
                }
            };
            mailboxes[own].serve(answer).await;
        };
        start_core(&control, CoreOptions::on_cpu(cpus[own % cpus.len()]), play).unwrap();
    }

    const HOPS: u64 = 200;
    let mut group = criterion.benchmark_group("mailbox");
    for in_flight in [1, 16, 256] {
        group.throughput(Throughput::Elements(in_flight * HOPS));
        group.bench_function(BenchmarkId::new("in flight", in_flight), |bencher| {
            bencher.iter(|| {
                let (done, finished) = mpsc::channel();
                for _ in 0..in_flight {
                    mailboxes[0].send(Ball {
                        hops_left: HOPS,
                        done: done.clone(),
                    });
                }
                finished.iter().take(in_flight as usize).count()
            });
        });
    }
}

criterion_group!(benches, between_cores);
criterion_main!(benches);

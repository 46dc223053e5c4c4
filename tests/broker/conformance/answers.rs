//! The files of Kafka's answers: one for each area, with a `# heading` for each case.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use super::case::Transcript;

/// One line for each step and run of versions that answered it alike: `v3-7 step => answer`.
pub fn merge(transcripts: &[Transcript]) -> Vec<String> {
    let mut steps: Vec<(&str, Vec<(i16, &str)>)> = Vec::new();
    for transcript in transcripts {
        for (step, answer) in &transcript.steps {
            let entry = (transcript.version, answer.as_str());
            match steps.iter_mut().find(|(known, _)| known == step) {
                Some((_, answers)) => answers.push(entry),
                None => steps.push((step, vec![entry])),
            }
        }
    }
    let mut lines = Vec::new();
    for (step, answers) in steps {
        for run in answers.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1) {
            let (first, answer) = run[0];
            lines.push(match run {
                [_, .., (last, _)] => format!("v{first}-{last} {step} => {answer}"),
                _ => format!("v{first} {step} => {answer}"),
            });
        }
    }
    lines
}

pub fn compare(area: &str, heading: &str, lines: &[String]) {
    let expected = read(area).remove(heading).unwrap_or_default();
    let only = |mark: &str, these: &[String], those: &[String]| -> String {
        let differing = these.iter().filter(|line| !those.contains(line));
        differing.map(|line| format!("{mark} {line}\n")).collect()
    };
    assert!(
        lines == expected,
        "the answers differ from Kafka's\n{}{}",
        only("kafka:", &expected, lines),
        only("found:", lines, &expected),
    );
}

pub fn record(area: &str, heading: &str, lines: Vec<String>) {
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock().unwrap();
    let mut cases = read(area);
    cases.insert(heading.to_owned(), lines);
    let sections: Vec<_> = cases
        .iter()
        .map(|(heading, lines)| format!("# {heading}\n{}\n", lines.join("\n")))
        .collect();
    fs::write(path(area), sections.join("\n")).unwrap();
}

/// An area without a file has no answers yet.
fn read(area: &str) -> BTreeMap<String, Vec<String>> {
    let text = fs::read_to_string(path(area)).unwrap_or_default();
    let sections = text.split("\n\n").filter_map(|section| {
        let (heading, lines) = section.strip_prefix("# ")?.split_once('\n')?;
        let lines = lines.lines().map(str::to_owned).collect();
        Some((heading.to_owned(), lines))
    });
    sections.collect()
}

fn path(area: &str) -> PathBuf {
    let root = env!("CARGO_MANIFEST_DIR");
    format!("{root}/tests/broker/conformance/answers/{area}.txt").into()
}

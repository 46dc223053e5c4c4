//! Subscriptions by regular expression, in RE2's syntax.

use std::collections::BTreeSet;

use regex::bytes::{Regex, RegexBuilder};

use crate::cluster::Image;
use crate::coordinator::group::text::{Name, copy};

/// Bounds the time and memory that one pattern may take to compile and to match.
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// Compiles a pattern that has to match a topic's whole name.
pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    // Topic names are ASCII, as are RE2's `\w` and `\d`.
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .unicode(false)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
    };
    let pattern = expand_quotes(pattern);
    // Alone first, or `a)|(b` would pass by pairing up with the parentheses below.
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

pub fn matching_topics(image: &Image, pattern: &str) -> BTreeSet<Name> {
    // Patterns are checked on arrival, so one that fails here was stored by another broker.
    let Ok(regex) = compile(pattern) else {
        return BTreeSet::new();
    };
    let names = image.topics().map(|topic| &*topic.name);
    names
        .filter(|name| regex.is_match(name.as_bytes()))
        .map(copy)
        .collect()
}

/// RE2 takes `\Q...\E` literally, and Java's `Pattern.quote` writes it. The `regex` crate lacks it.
fn expand_quotes(mut rest: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        expanded.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            expanded.push_str(&regex::escape(literal));
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            expanded.extend(["\\", escaped]);
            rest = after;
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, name, matches) in [
            ("orders.*", "orders-eu", true),
            ("orders", "orders-eu", false),
            ("a|b", "ab", false),
            (r"\w{1,200}", "orders_eu", true),
            (r"\Qa.b\E-\d", "a.b-1", true),
            (r"\Qa.b\E-\d", "axb-1", false),
            (r"a|\\Q", "a", true),
        ] {
            assert_eq!(
                compile(pattern).unwrap().is_match(name.as_bytes()),
                matches,
                "{pattern} on {name}"
            );
        }
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        for pattern in ["(", "a)|(b", "a\\", "(?=a)", "((a{1000}){1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}

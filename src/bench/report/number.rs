//! Writes numbers to three significant digits.

/// "950", "37.4k", "3.40M".
pub fn quantity(value: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.iter().find(|(size, _)| value >= 0.9995 * size) {
        Some((size, unit)) => format!("{}{unit}", plain(value / size)),
        None => plain(value),
    }
}

/// Without a unit prefix: "0.052", "37.4", "1200".
pub fn plain(value: f64) -> String {
    let decimals = match value {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        0.9995.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

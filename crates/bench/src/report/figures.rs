//! Numbers, to three digits and with their units.

use crate::results::{Axis, Series, Unit};

pub fn value(value: f64, unit: Unit) -> String {
    match unit {
        Unit::PerSecond => scaled(value, 1000.0, &[" /s", " k/s", " M/s", " G/s"]),
        Unit::Seconds => scaled(value * 1e9, 1000.0, &[" ns", " µs", " ms", " s"]),
        Unit::Bytes => scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
        Unit::Ratio => digits(value) + "×",
        Unit::Share => digits(value * 100.0) + "%",
    }
}

pub fn median(series: &Series) -> String {
    value(series.median(), series.unit)
}

pub fn spread(series: &Series) -> String {
    series.spread().map(|spread| format!("{:.0}%", spread * 100.0)).unwrap_or_default()
}

pub fn bandwidth(series: &Series) -> Option<String> {
    let bytes = series.bytes_per_operation? as f64 * series.median();
    Some(scaled(bytes, 1000.0, &[" B/s", " kB/s", " MB/s", " GB/s"]))
}

pub fn nanos(nanos: Option<u32>) -> String {
    nanos.map(|nanos| value(f64::from(nanos) / 1e9, Unit::Seconds)).unwrap_or_default()
}

pub fn axis_name(axis: Axis) -> &'static str {
    match axis {
        Axis::IoSize => "I/O size",
        Axis::Threads => "Threads",
        Axis::WriteLatency => "Write latency",
        Axis::BufferPercent => "Buffer / file set",
    }
}

pub fn point(axis: Axis, x: u64) -> String {
    match axis {
        Axis::IoSize => value(x as f64, Unit::Bytes),
        Axis::Threads => x.to_string(),
        Axis::WriteLatency => format!("{x} ns"),
        Axis::BufferPercent => format!("{x}%"),
    }
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    digits(value) + units[unit]
}

pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_name_their_unit() {
        assert_eq!(value(2_345_678.0, Unit::PerSecond), "2.35 M/s");
        assert_eq!(value(999.9e-9, Unit::Seconds), "1 µs");
        assert_eq!(value(100.0, Unit::Bytes), "100 B");
        assert_eq!(value(4096.0, Unit::Bytes), "4 KiB");
        assert_eq!(value(0.000_012_34, Unit::Share), "0.00123%");
        assert_eq!(value(0.0, Unit::Share), "0%");
        assert_eq!(value(-1.5, Unit::Ratio), "-1.5×");
    }
}

//! Durations and sizes, as flags and files spell them.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("", 1.0)];
    let seconds = units
        .iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number above zero with ms, s, m, h or d, such as 90s".to_owned())
}

/// `MB` counts in thousands; `MiB` and a bare `M` count in 1024s.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = ["k", "m", "g", "t"].iter().zip(1..).find_map(|(prefix, power)| {
        match unit.strip_prefix(prefix)? {
            "b" => Some(1000_f64.powi(power)),
            "" | "ib" => Some(1024_f64.powi(power)),
            _ => None,
        }
    });
    let scale = scale.or(["", "b"].contains(&unit).then_some(1.0));
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    (bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes as u64))
        .ok_or_else(|| "expected a size above zero, such as \"500MB\" or \"2GiB\"".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_a_unit_and_must_be_positive() {
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("1.5m"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("7"), Ok(Duration::from_secs(7)));
        for bad in ["", "0", "-1s", "soon", "5 minutes", "inf", "NaN", "1e400"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_count_in_thousands_or_in_1024s() {
        for (text, bytes) in [("7", 7), ("2 kB", 2000), ("1.5KiB", 1536), ("1M", 1 << 20)] {
            assert_eq!(size(text), Ok(bytes));
        }
        for bad in ["", "0", "-1MB", "MB", "5 bananas", "inf", "NaN", "1é"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}

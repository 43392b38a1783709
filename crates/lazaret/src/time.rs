//! Times and durations as people type and read them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use lazaret_core::{Error, Millis, Result};

/// Which end of a day is meant by naming only the day.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Start,
    End,
    /// As `End`, but a time of day that is still ahead means today.
    EndAhead,
}

/// The end of a period. A time of day is its latest occurrence, unless the period starts after that.
#[derive(Debug, Clone, Copy)]
pub struct Until([Millis; 2]);

impl Until {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self([parse_moment(text, Edge::End)?, parse_moment(text, Edge::EndAhead)?]))
    }

    pub fn after(self, since: Option<Millis>) -> Millis {
        let Self([latest, ahead]) = self;
        if since > Some(latest) { ahead } else { latest }
    }
}

/// To some tools a capital M is months, and to others minutes.
fn refuse_capital_m(text: &str) -> Result<()> {
    let length = text.trim().trim_end_matches("ago").trim_end();
    match length.strip_suffix('M').is_some_and(|number| number.trim().parse::<u64>().is_ok()) {
        true => {
            Err(Error::input("M can mean minutes or months; write m for minutes, or give days, such as 180d"))
        }
        false => Ok(()),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    refuse_capital_m(text)?;
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    let duration =
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok());
    duration.ok_or_else(|| Error::input("write a duration with its unit, such as 500ms, 30s, 10m, 2h or 30d"))
}

pub fn parse_moment(text: &str, edge: Edge) -> Result<Millis> {
    refuse_capital_m(text)?;
    moment(text, edge, &ZonedDateTime::now())
        .map(|moment| moment.as_millisecond())
        .ok_or_else(|| Error::input("write a time such as 2h, yesterday, 14:00, 2027-01-02, \"2027-01-02 14:00\" or 2027-01-02T14:00:00Z"))
}

fn moment(text: &str, edge: Edge, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    if let Ok(exact) = text.parse() {
        return Some(exact);
    }
    let (text, zone) = text
        .strip_suffix("utc")
        .map_or((text.as_str(), now.time_zone().clone()), |rest| (rest.trim_end(), TimeZone::UTC));
    let (day, clock) = text.split_once([' ', '\t']).map_or((text, ""), |(day, clock)| (day, clock.trim()));
    // Logs give fractions of a second, after a point or a comma.
    let clock_time = |clock: &str| {
        Time::strptime("%H:%M:%S%.f", clock.replace(',', "."))
            .or_else(|_| Time::strptime("%H:%M", clock))
            .ok()
    };
    let today = now.with_time_zone(zone.clone()).date();
    let date = match day {
        "now" => return clock.is_empty().then(|| now.timestamp()),
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => Date::strptime("%Y-%m-%d", day)
            .or_else(|_| Date::strptime("%Y/%m/%d", day))
            .ok()
            .filter(|date| date.year() >= 1970),
    };
    let local = match (date, clock_time(text)) {
        (Some(date), _) if clock.is_empty() && edge != Edge::Start => date.tomorrow().ok()?.into(),
        (Some(date), _) if clock.is_empty() => date.into(),
        (Some(date), _) => date.to_datetime(clock_time(clock)?),
        (_, Some(time)) => {
            // At 3 a.m., 23:00 means last night.
            let is_ahead = edge != Edge::EndAhead && time > now.with_time_zone(zone.clone()).time();
            (if is_ahead { today.yesterday().ok()? } else { today }).to_datetime(time)
        }
        // As a span, 24:00:00 would be that many hours ago.
        _ if text.contains(':') => text.parse::<DateTime>().ok()?,
        _ => return Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp()),
    };
    zone.to_timestamp(local).ok()
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::UNIX_EPOCH)
}

pub fn rfc3339(time: Millis) -> String {
    timestamp(time).to_string()
}

/// In the local time zone, which is also how times that name none are read.
pub fn local(time: Millis) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn spoken(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::from_millis(duration.as_millis() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type_in_their_own_zone() {
        let now: ZonedDateTime = "2027-01-02T03:00:00+01:00[+01:00]".parse().unwrap();
        let cases = [
            ("2h", Edge::Start, "2027-01-02T00:00:00Z"),
            ("90 Minutes ago", Edge::Start, "2027-01-02T00:30:00Z"),
            ("yesterday", Edge::Start, "2026-12-31T23:00:00Z"),
            ("yesterday", Edge::End, "2027-01-01T23:00:00Z"),
            ("23:00", Edge::Start, "2027-01-01T22:00:00Z"),
            ("23:30", Edge::End, "2027-01-01T22:30:00Z"),
            ("23:30", Edge::EndAhead, "2027-01-02T22:30:00Z"),
            ("02:02:11", Edge::Start, "2027-01-02T01:02:11Z"),
            ("02:02:11.532", Edge::Start, "2027-01-02T01:02:11.532Z"),
            ("2027-01-02 14:02:11,532", Edge::End, "2027-01-02T13:02:11.532Z"),
            ("2027-01-02 14:00", Edge::End, "2027-01-02T13:00:00Z"),
            ("2027-01-02T14:00", Edge::End, "2027-01-02T13:00:00Z"),
            ("2027/1/2 9:05 UTC", Edge::Start, "2027-01-02T09:05:00Z"),
            (" 2027-01-02T14:00:00-05:00 ", Edge::Start, "2027-01-02T19:00:00Z"),
        ];
        for (text, edge, expected) in cases {
            assert_eq!(
                moment(text, edge, &now).map(|moment| moment.to_string()).as_deref(),
                Some(expected),
                "{text}"
            );
        }
        for ambiguous in ["01/02/2027", "1/2/27", "5", "soon", "", "24:00:00"] {
            assert_eq!(moment(ambiguous, Edge::Start, &now), None, "{ambiguous}");
        }
    }
}

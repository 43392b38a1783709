//! What watching leaves behind: a history of bounded size, and what was learned of each queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_core::watch::{Alert, BrokerSignals, HOUR, Habits, PeekedBudget, Period};
use lazaret_core::{Millis, Source};

use crate::sql::ToSql;
use crate::{Filter, Result, Vault, Watched};

/// Of all brokers and queues together.
const MOST_PERIODS: i64 = 1_500_000;
const KEPT_FOR: Millis = 7 * 24 * HOUR;
const PERIOD: &str = "began, length, enqueued, completed, redelivered, dead_lettered, expired, departures, depth, in_flight, prefetch, consumers, oldest_seconds";
const ON_BROKER: &str = "vhost = ?1 AND (sources.broker = ?2 OR address = ?3)";

/// All that one reading adds.
#[derive(Default)]
pub struct Observations {
    /// Those that fired or were resolved, in order.
    pub alerts: Vec<Alert>,
    pub periods: Vec<(Arc<str>, Period)>,
    pub broker: Option<(Millis, BrokerSignals)>,
    pub habits: Vec<(Arc<str>, Habits)>,
    /// `habits` has every queue, so those of others can go.
    pub has_all_habits: bool,
}

/// A class with letters that wait for a decision.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    pub class: String,
    /// Its origin, or else the queue that it was captured from.
    pub queue: String,
    pub seen_at: Millis,
}

impl Vault {
    pub fn record_observations(&self, watched: &Watched, new: &Observations) -> Result<()> {
        let broker = &watched.key;
        self.write(|| {
            new.alerts.iter().try_for_each(|alert| self.record_alert(watched, alert))?;
            new.periods.iter().try_for_each(|(queue, period)| self.record_period(broker, queue, period))?;
            if new.has_all_habits {
                self.execute("DELETE FROM habits WHERE broker = ?", [broker])?;
            }
            for (queue, habits) in &new.habits {
                self.execute(
                    "INSERT INTO habits VALUES (?1, ?2, ?3) ON CONFLICT (broker, queue) DO UPDATE SET json = ?3",
                    (broker, queue, serde_json::to_string(habits)?),
                )?;
            }
            let Some((at, figures)) = &new.broker else { return Ok(()) };
            self.execute(
                "INSERT INTO broker_figures VALUES (?1, ?2, ?3) ON CONFLICT (at, broker) DO UPDATE SET json = ?3",
                (broker, at, serde_json::to_string(figures)?),
            )?;
            self.trim_history(at - KEPT_FOR, MOST_PERIODS)?;
            self.trim_alerts(*at)
        })
    }

    fn record_period(&self, broker: &str, queue: &str, period: &Period) -> Result<()> {
        self.execute(
            "INSERT INTO series (broker, queue) VALUES (?, ?) ON CONFLICT DO NOTHING",
            [broker, queue],
        )?;
        let Period { from, to, enqueued, completed, redelivered, dead_lettered, expired, departures, .. } =
            *period;
        let Period { depth, in_flight, prefetch, consumers, oldest_seconds, .. } = *period;
        let figures = [
            enqueued,
            completed,
            redelivered,
            dead_lettered,
            expired,
            departures,
            depth,
            in_flight,
            prefetch,
            consumers,
            oldest_seconds,
        ];
        let (length, figures) = (to - from, figures.map(|figure| figure.map(|figure| figure as i64)));
        let mut values = vec![&from as &dyn ToSql, &length];
        values.extend(figures.iter().map(|figure| figure as &dyn ToSql));
        values.extend([&broker as &dyn ToSql, &queue]);
        let statement = &format!(
            "INSERT INTO periods ({PERIOD}, series) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, (SELECT id FROM series WHERE broker = ? AND queue = ?))"
        );
        self.execute(statement, &*values).map(drop)
    }

    /// Keeps no more than the last `most` periods, and none from before `oldest`.
    pub fn trim_history(&self, oldest: Millis, most: i64) -> Result<()> {
        // Ids rise with time, so neither bound needs an index of its own.
        let removed = self.execute(
            "DELETE FROM periods WHERE id < greatest((SELECT max(id) + 1 - ?2 FROM periods),
               coalesce((SELECT id FROM periods WHERE began >= ?1 ORDER BY id LIMIT 1), (SELECT max(id) + 1 FROM periods)))",
            [oldest, most],
        )?;
        if removed > 0 {
            self.execute(
                "DELETE FROM series WHERE NOT EXISTS (SELECT 1 FROM periods WHERE series = series.id)",
                (),
            )?;
        }
        self.execute("DELETE FROM broker_figures WHERE at < ?", [oldest]).map(drop)
    }

    /// The oldest first.
    pub fn periods(&self, broker: &str, queue: &str, since: Millis) -> Result<Vec<Period>> {
        let query = format!(
            "SELECT {PERIOD} FROM periods JOIN series ON series.id = series WHERE broker = ? AND queue = ? AND began >= ? ORDER BY periods.id"
        );
        self.rows(&query, (broker, queue, since), |row| {
            let figure =
                |column| row.get::<Option<i64>>(column).map(|figure| figure.map(|figure| figure as u64));
            let (from, length): (Millis, Millis) = row.try_into()?;
            Ok(Period {
                from,
                to: from + length,
                enqueued: figure(2)?,
                completed: figure(3)?,
                redelivered: figure(4)?,
                dead_lettered: figure(5)?,
                expired: figure(6)?,
                departures: figure(7)?,
                depth: figure(8)?,
                in_flight: figure(9)?,
                prefetch: figure(10)?,
                consumers: figure(11)?,
                oldest_seconds: figure(12)?,
            })
        })
    }

    /// The oldest first.
    pub fn broker_history(&self, broker: &str, since: Millis) -> Result<Vec<(Millis, BrokerSignals)>> {
        let query = "SELECT at, json FROM broker_figures WHERE at >= ? AND broker = ? ORDER BY at";
        let rows = self.rows(query, (since, broker), |row| <(Millis, String)>::try_from(row))?;
        rows.into_iter().map(|(at, json)| Ok((at, serde_json::from_str(&json)?))).collect()
    }

    pub fn habits(&self, broker: &str) -> Result<HashMap<String, Habits>> {
        let rows = self.rows("SELECT queue, json FROM habits WHERE broker = ?", [broker], |row| {
            <(String, String)>::try_from(row)
        })?;
        rows.into_iter().map(|(queue, json)| Ok((queue, serde_json::from_str(&json)?))).collect()
    }

    /// `None` says that the peek saw no low budget.
    pub fn note_budget(&self, source: &Source, lowest: Option<PeekedBudget>) -> Result<()> {
        self.write(|| {
            let source = self.source_id(source)?;
            self.execute("DELETE FROM peeked_budgets WHERE source = ?", [source])?;
            let Some(PeekedBudget { at, left, limit }) = lowest else { return Ok(()) };
            self.execute(
                "INSERT INTO peeked_budgets VALUES (?, ?, ?, ?)",
                [source, at, left as i64, limit as i64],
            )
            .map(drop)
        })
    }

    /// By queue.
    pub fn low_budgets(&self, on: &Source) -> Result<HashMap<String, PeekedBudget>> {
        let query = format!(
            "SELECT queue, at, remaining, most FROM peeked_budgets JOIN sources ON id = source WHERE {ON_BROKER} ORDER BY at"
        );
        let rows = self.rows(&query, [&on.vhost, &on.broker, &on.address], |row| {
            <(String, Millis, i64, i64)>::try_from(row)
        })?;
        let read = |(queue, at, left, limit): (_, _, i64, i64)| {
            (queue, PeekedBudget { at, left: left as u64, limit: limit as u64 })
        };
        Ok(rows.into_iter().map(read).collect())
    }

    /// Notes the classes that have appeared, and gives those first seen after `since`, the oldest first.
    /// What is in the vault when a broker is first watched is not new.
    pub fn new_classes(
        &self,
        broker: &str,
        on: &Source,
        since: Millis,
        now: Millis,
    ) -> Result<Vec<Sighting>> {
        self.form_classes()?;
        let query = format!(
            "SELECT class, min(coalesce(origin, queue)), min(state) <= 1,
                    (SELECT at FROM seen_classes WHERE broker = ?4 AND seen_classes.class = fingerprints.class)
             FROM tallies JOIN fingerprints ON fingerprints.id = fingerprint JOIN sources ON sources.id = source
             WHERE class IS NOT NULL AND {ON_BROKER} GROUP BY class"
        );
        let present = self.rows(&query, [&on.vhost, &on.broker, &on.address, broker], |row| {
            <(String, String, bool, Option<Millis>)>::try_from(row)
        })?;
        let is_first = self
            .rows("SELECT 1 FROM seen_classes WHERE broker = ? AND class = ''", [broker], |_| Ok(()))?
            .is_empty();
        let at = if is_first { 0 } else { now };
        let unseen = present.iter().filter(|(.., seen)| seen.is_none()).map(|(class, ..)| class.as_str());
        let unseen: Vec<_> = unseen.chain(is_first.then_some("")).collect();
        if !unseen.is_empty() {
            let note = |class| {
                self.execute(
                    "INSERT INTO seen_classes VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    (broker, class, at),
                )
                .map(drop)
            };
            self.write(|| unseen.into_iter().try_for_each(note))?;
        }
        let sighting = |(class, queue, is_waiting, seen): (_, _, bool, Option<Millis>)| {
            Some(Sighting { class, queue, seen_at: seen.unwrap_or(at) })
                .filter(|own| is_waiting && own.seen_at > since)
        };
        let mut new: Vec<_> = present.into_iter().filter_map(sighting).collect();
        new.sort_by_key(|own| own.seen_at);
        Ok(new)
    }

    /// The number of letters in each class, of those from one broker that `filter` admits as [`Vault::class_counts`] does.
    pub fn classes_on(&self, on: &Source, filter: &Filter) -> Result<BTreeMap<String, u64>> {
        self.form_classes()?;
        let (tallies, mut counts) = (self.tallies(filter)?, BTreeMap::new());
        let kinds = self.kinds(tallies.iter().map(|tally| tally.fingerprint))?;
        for tally in tallies {
            if kinds.of(tally.fingerprint)?.source.is_on(on) {
                *counts.entry(tally.class).or_default() += tally.letters as u64;
            }
        }
        Ok(counts)
    }

    /// Remarks in the history, with their times.
    pub fn marks(&self, since: Millis) -> Result<Vec<(Millis, String)>> {
        self.rows(
            "SELECT at, detail FROM history WHERE action = 'mark' AND at >= ? ORDER BY id",
            [since],
            |row| row.try_into(),
        )
    }
}

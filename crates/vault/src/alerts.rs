//! Alerts, silences, and which receiver has been told what.

use lazaret_core::Millis;
use lazaret_core::watch::{Alert, Finding, HOUR, Key, Kind, Silence};

use crate::sql;
use crate::{Error, Result, Vault};

const KEPT_FOR: Millis = 90 * 24 * HOUR;
const MOST_RESOLVED: i64 = 50_000;
/// An alert that came and went while its receiver was down is still news for this long.
const NEWS_FOR: Millis = HOUR;

/// A broker, or one vhost of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Watched {
    /// From its address and vhost, so that it is known while the broker is down.
    pub key: String,
    /// As the config file calls it, or else its address.
    pub name: String,
    pub vhost: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredAlert {
    pub id: i64,
    pub on: Watched,
    pub alert: Alert,
    /// It was ended because nobody watched its broker, and not because it was seen to be over.
    pub is_unwatched: bool,
}

/// An alert whose present state a receiver has not been told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owed {
    pub stored: StoredAlert,
    pub knows_firing: bool,
}

const ALERT: &str = "broker, name, vhost, kind, queue, class, summary, next, since, fired_at";
const REST: &str = "resolved_at, id, is_unwatched";

fn kind_in(name: &str) -> Result<Kind> {
    name.parse().map_err(|_| Error::Damaged(format!("there is no alert {name}")))
}

/// From the columns [`ALERT`] and [`REST`].
fn read_alert(row: &sql::Row<'_>) -> Result<StoredAlert> {
    let (broker, name, vhost, kind, queue, class, summary, next): (_, _, _, String, _, _, _, _) =
        row.try_into()?;
    let finding =
        Finding { key: Key { kind: kind_in(&kind)?, queue, class }, since: row.get(8)?, summary, next };
    Ok(StoredAlert {
        id: row.get(11)?,
        on: Watched { key: broker, name, vhost },
        alert: Alert { finding, fired_at: row.get(9)?, resolved_at: row.get(10)? },
        is_unwatched: row.get(12)?,
    })
}

impl Vault {
    pub(crate) fn record_alert(&self, on: &Watched, alert: &Alert) -> Result<()> {
        let Finding { key: Key { kind, queue, class }, since, summary, next } = &alert.finding;
        match alert.resolved_at {
            Some(at) => self.execute(
                "UPDATE alerts SET resolved_at = ? WHERE resolved_at IS NULL AND broker = ? AND kind = ? AND queue IS NOT DISTINCT FROM ? AND class IS NOT DISTINCT FROM ?",
                (at, &on.key, kind.name(), queue, class),
            ),
            None => self.execute(
                &format!("INSERT INTO alerts ({ALERT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"),
                [&on.key as &dyn sql::ToSql, &on.name, &on.vhost, &kind.name(), queue, class, summary, next, since, &alert.fired_at],
            ),
        }
        .map(drop)
    }

    /// Has the firing alerts of a broker follow it from the key that it had, so that they can end.
    pub fn adopt_alerts(&self, on: &Watched, old_key: &str) -> Result<()> {
        let statement = "UPDATE alerts SET broker = ? WHERE resolved_at IS NULL AND name = ? AND broker = ?";
        self.execute(statement, [&on.key, &on.name, old_key]).map(drop)
    }

    /// Ends the firing alerts of a broker that nobody watches, and gives them.
    pub fn end_unwatched_alerts(&self, key: &str, now: Millis) -> Result<Vec<StoredAlert>> {
        let statement = format!(
            "UPDATE alerts SET resolved_at = ?, is_unwatched = 1 WHERE resolved_at IS NULL AND broker = ? RETURNING {ALERT}, {REST}"
        );
        self.write(|| self.rows(&statement, (now, key), read_alert))
    }

    pub(crate) fn trim_alerts(&self, now: Millis) -> Result<()> {
        let removed = self.execute(
            "DELETE FROM alerts WHERE resolved_at < greatest(?1,
               coalesce((SELECT resolved_at FROM alerts WHERE resolved_at IS NOT NULL ORDER BY resolved_at DESC LIMIT 1 OFFSET ?2), 0))",
            [now - KEPT_FOR, MOST_RESOLVED - 1],
        )?;
        if removed > 0 {
            self.execute("DELETE FROM deliveries WHERE alert NOT IN (SELECT id FROM alerts)", ())?;
        }
        self.execute("DELETE FROM silences WHERE until < ?", [now - NEWS_FOR]).map(drop)
    }

    /// Those that are firing, and those resolved since `resolved_since`, the oldest first.
    pub fn alerts(&self, resolved_since: Option<Millis>) -> Result<Vec<StoredAlert>> {
        let query = format!(
            "SELECT {ALERT}, {REST} FROM alerts WHERE resolved_at IS NULL
                     UNION ALL SELECT {ALERT}, {REST} FROM alerts WHERE resolved_at >= ? ORDER BY id"
        );
        self.rows(&query, [resolved_since], read_alert)
    }

    /// The oldest first.
    pub fn owed(&self, receiver: &str, now: Millis) -> Result<Vec<Owed>> {
        let query = format!("
            SELECT {ALERT}, {REST}, is_closed IS NOT NULL FROM alerts LEFT JOIN deliveries ON alert = id AND receiver = ?1
            WHERE id IN (SELECT id FROM alerts WHERE resolved_at IS NULL UNION ALL SELECT id FROM alerts WHERE resolved_at >= ?2
                         UNION ALL SELECT alert FROM deliveries WHERE receiver = ?1 AND is_closed = 0)
              AND (is_closed IS NULL OR (is_closed = 0 AND resolved_at IS NOT NULL)) ORDER BY id");
        self.rows(&query, (receiver, now - NEWS_FOR), |row| {
            Ok(Owed { stored: read_alert(row)?, knows_firing: row.get(13)? })
        })
    }

    /// Each alert with whether the receiver needs to hear no more of it.
    pub fn note_delivered(&self, receiver: &str, alerts: &[(i64, bool)]) -> Result<()> {
        let note = |(alert, is_closed): &(i64, bool)| {
            self.execute("INSERT INTO deliveries VALUES (?1, ?2, ?3) ON CONFLICT (alert, receiver) DO UPDATE SET is_closed = ?3", (alert, receiver, is_closed))
                .map(drop)
        };
        self.write(|| alerts.iter().try_for_each(note))
    }

    /// Gives its id.
    pub fn add_silence(&self, Silence { kind, broker, queue, until, reason }: &Silence) -> Result<i64> {
        self.value(
            "INSERT INTO silences (kind, broker, queue, until, reason) VALUES (?, ?, ?, ?, ?) RETURNING id",
            (kind.map(Kind::name), broker, queue, until, reason),
        )
    }

    /// False if no such silence is in force.
    pub fn end_silence(&self, id: i64, now: Millis) -> Result<bool> {
        Ok(self.execute("UPDATE silences SET until = ?2 WHERE id = ?1 AND until > ?2", [id, now])? > 0)
    }

    /// Those that last beyond `after`, with their ids.
    pub fn silences(&self, after: Millis) -> Result<Vec<(i64, Silence)>> {
        self.rows("SELECT * FROM silences WHERE until > ? ORDER BY id", [after], |row| {
            let (id, kind, broker, queue, until, reason): (_, Option<String>, _, _, _, _) = row.try_into()?;
            Ok((
                id,
                Silence { kind: kind.as_deref().map(kind_in).transpose()?, broker, queue, until, reason },
            ))
        })
    }
}

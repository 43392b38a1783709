//! Alerts, silences, and which receiver has been told what.

use lazaret_core::Millis;
use lazaret_core::watch::{Alert, Finding, HOUR, Key, Kind, Silence};
use rusqlite::params;

use crate::{Result, Vault};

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
}

/// An alert whose present state a receiver has not been told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owed {
    pub stored: StoredAlert,
    pub knows_firing: bool,
}

fn kind_in(name: &str) -> rusqlite::Result<Kind> {
    name.parse().map_err(|cause| rusqlite::Error::ToSqlConversionFailure(Box::new(cause)))
}

fn read_alert(row: &rusqlite::Row<'_>) -> rusqlite::Result<StoredAlert> {
    let key = Key {
        kind: kind_in(&row.get::<_, String>("kind")?)?,
        queue: row.get("queue")?,
        class: row.get("class")?,
    };
    let finding =
        Finding { key, since: row.get("since")?, summary: row.get("summary")?, next: row.get("next")? };
    Ok(StoredAlert {
        id: row.get("id")?,
        on: Watched { key: row.get("broker")?, name: row.get("name")?, vhost: row.get("vhost")? },
        alert: Alert { finding, fired_at: row.get("fired_at")?, resolved_at: row.get("resolved_at")? },
    })
}

impl Vault {
    pub(crate) fn record_alert(&self, on: &Watched, alert: &Alert) -> Result<()> {
        let Finding { key: Key { kind, queue, class }, since, summary, next } = &alert.finding;
        match alert.resolved_at {
            Some(at) => self.execute(
                "UPDATE alerts SET resolved_at = ? WHERE resolved_at IS NULL AND broker = ? AND kind = ? AND queue IS ? AND class IS ?",
                (at, &on.key, kind.name(), queue, class),
            ),
            None => self.execute(
                "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                params![on.key, on.name, on.vhost, kind.name(), queue, class, summary, next, since, alert.fired_at],
            ),
        }
        .map(drop)
    }

    pub(crate) fn trim_alerts(&self, now: Millis) -> Result<()> {
        let removed = self.execute(
            "DELETE FROM alerts WHERE resolved_at < max(?1,
               coalesce((SELECT resolved_at FROM alerts ORDER BY resolved_at DESC LIMIT 1 OFFSET ?2), 0))",
            [now - KEPT_FOR, MOST_RESOLVED],
        )?;
        if removed > 0 {
            self.execute("DELETE FROM deliveries WHERE alert NOT IN (SELECT id FROM alerts)", [])?;
        }
        self.execute("DELETE FROM silences WHERE until < ?", [now - NEWS_FOR]).map(drop)
    }

    /// Those that are firing, and those resolved since `resolved_since`, the oldest first.
    pub fn alerts(&self, resolved_since: Option<Millis>) -> Result<Vec<StoredAlert>> {
        let query = "SELECT * FROM alerts WHERE resolved_at IS NULL
                     UNION ALL SELECT * FROM alerts WHERE resolved_at >= ? ORDER BY id";
        self.rows(query, [resolved_since], read_alert)
    }

    /// The oldest first.
    pub fn owed(&self, receiver: &str, now: Millis) -> Result<Vec<Owed>> {
        let query = "
            SELECT *, is_closed IS NOT NULL AS knows FROM alerts LEFT JOIN deliveries ON alert = id AND receiver = ?1
            WHERE id IN (SELECT id FROM alerts WHERE resolved_at IS NULL UNION ALL SELECT id FROM alerts WHERE resolved_at >= ?2
                         UNION ALL SELECT alert FROM deliveries WHERE receiver = ?1 AND NOT is_closed)
              AND (is_closed IS NULL OR (NOT is_closed AND resolved_at IS NOT NULL)) ORDER BY id";
        self.rows(query, (receiver, now - NEWS_FOR), |row| {
            Ok(Owed { stored: read_alert(row)?, knows_firing: row.get("knows")? })
        })
    }

    /// Each alert with whether the receiver needs to hear no more of it.
    pub fn note_delivered(&self, receiver: &str, alerts: &[(i64, bool)]) -> Result<()> {
        let note = |(alert, is_closed): &(i64, bool)| {
            self.execute("INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?)", (alert, receiver, is_closed))
                .map(drop)
        };
        self.write(|_| alerts.iter().try_for_each(note))
    }

    /// Gives its id.
    pub fn add_silence(&self, Silence { kind, broker, queue, until, reason }: &Silence) -> Result<i64> {
        self.execute(
            "INSERT INTO silences VALUES (NULL, ?, ?, ?, ?, ?)",
            (kind.map(Kind::name), broker, queue, until, reason),
        )?;
        Ok(self.db.last_insert_rowid())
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

//! Fixed scenes, for what chance would show too seldom or not at all.

use anyhow::{Result, ensure};

use super::checker::Violation;
use super::fault::Operation;
use super::lane::{Lane, Vault};
use super::round::Round;

/// Harm is done on the real broker and in the real vault, and the checker must name exactly that.
pub(super) fn planted_harm(lane: &mut Lane<'_>) -> Result<()> {
    let (run, mut round) = (lane.run, Round::begin(lane, 20, true));
    let [doubled, resent, altered] = [10, 11, 12].map(|index| round.orders[index]);
    round.stage(&round.orders);
    round.stage(&[doubled]);
    let stolen_dead = run.site().steal(&round.queues.dead);
    round.complete(Operation::Capture);
    round.lane.cli.ask(&["edit", "--search", &altered.to_string(), "--jq", ".amount = 0"]);
    round.complete(Operation::Edit);
    round.complete(Operation::Replay);
    let stolen_alive = run.site().steal(&round.queues.work);
    round.lane.cli.ask(&[
        "settle",
        "--search",
        &resent.to_string(),
        "--state",
        "replayed",
        "--as",
        "captured",
    ]);
    round.complete(Operation::Replay);
    let found = round.end().check();
    let planted = [
        Violation::Lost(stolen_dead.order().unwrap()),
        Violation::NeverArrived(stolen_alive.order().unwrap()),
        Violation::CapturedTwice(doubled),
        Violation::SentUnmarked(resent),
        Violation::Altered(altered),
    ];
    lane.expect(&found, &planted)?;
    lane.run.tell(format_args!("The checker found what was planted, and no more: {found:?}"));
    Ok(())
}

/// A classic queue has yet to write its acks when the broker dies, after a capture that ended well.
pub(super) fn forgotten_acks(lane: &mut Lane<'_>) -> Result<()> {
    let (run, mut round) = (lane.run, Round::begin(lane, 50, false));
    round.stage(&round.orders);
    // A queue that is emptied deletes its file at once.
    round.lane.cli.ask(&["capture", &round.queues.dead, "--limit", "30"]);
    let mut site = run.site.write().unwrap();
    site.kill();
    site.boot();
    drop(site);
    round.complete(Operation::Capture);
    let journey = round.end();
    lane.expect(&journey.check(), &[])?;
    let again = journey.letters.len() - journey.staged.len();
    lane.run.tell(format_args!(
        "A crash after a capture brought back {again} acknowledged messages, and none is unmarked."
    ));
    Ok(())
}

/// A trigger that runs as part of each commit notes whether that commit will wait for the disk.
pub(super) fn synchronous_commits(lane: &mut Lane<'_>) -> Result<()> {
    let Vault::Server { url, .. } = &lane.vault else { return Ok(()) };
    let (url, postgres) = (url.clone(), lane.run.postgres);
    let mut round = Round::begin(lane, 20, true);
    postgres.sql(
        &url,
        "CREATE TABLE public.commits (change text, setting text);
         CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO public.commits VALUES (TG_OP, current_setting('synchronous_commit')); RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON lazaret.letters
           DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.note()",
    );
    round.stage(&round.orders);
    [Operation::Capture, Operation::Edit, Operation::Replay]
        .into_iter()
        .for_each(|operation| round.complete(operation));
    let noted = || {
        postgres.sql(&url, "SELECT string_agg(DISTINCT change || ' ' || setting, ', ') FROM public.commits")
    };
    ensure!(noted() == "INSERT on, UPDATE on", "Lazaret committed with synchronous_commit: {}", noted());
    postgres.sql(&url, "UPDATE lazaret.letters SET state = state");
    ensure!(noted().contains("UPDATE off"), "the trigger missed a commit that does not wait");
    let found = round.end().check();
    lane.expect(&found, &[])?;
    lane.run.tell(format_args!(
        "On a PostgreSQL whose default is off, every commit of letters had synchronous_commit on."
    ));
    Ok(())
}

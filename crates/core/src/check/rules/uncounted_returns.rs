use std::collections::BTreeMap;

use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::rabbitmq::{Observed, Scene};
use crate::check::{Finding, Severity};
use crate::text::some_of;

pub(super) const RULE: Rule = Rule {
    name: "uncounted-returns",
    severities: &[Severity::Loop, Severity::Advice],
    summary: "From 4.3, a nack with requeue and a consumer timeout never reach the delivery limit",
    explanation: r#"Up to 4.2 every return counted. From 4.3 only `basic.reject` and a lost channel do, and no setting brings the old rule
back. A message whose consumer nacks it, or takes too long, comes back for ever. Spring AMQP and Watermill nack by
default. A higher consumer timeout is no fix: it only makes each lap longer.

Settings cannot tell a nack from a reject, so it is advice, with the consumers ranked by their client library. It is a
loop where the queue has redelivered more than its limit allows.

**Fixes,** any one of them:

1. Point the consumers at `lazaret guard`, which enforces the limit for every language.
2. Return with `basic.reject`. Protect the dead-letter queue first, as those messages arrive there over its limit.
3. Do not requeue a failure that is certain to repeat, such as a body that cannot be parsed.
4. Check `x-acquired-count` in the consumer, as below. Never do so on a dead-letter queue, whose messages arrive with
   their count spent, and only on a queue that has a dead-letter route.

```java
import java.net.URI;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;

public class BoundedListener {
    static final long LIMIT = 5;

    public static void main(String[] arguments) {
        var container = new SimpleMessageListenerContainer(new CachingConnectionFactory(URI.create(arguments[0])));
        container.setQueueNames("orders");
        container.setMessageListener(message -> {
            var properties = message.getMessageProperties();
            Long returns = properties.getHeader("x-acquired-count");
            // On a first delivery the header is a leftover from another queue.
            if (properties.isRedelivered() && returns != null && returns > LIMIT) {
                throw new AmqpRejectAndDontRequeueException("returned " + returns + " times");
            }
            handle(message);
        });
        container.start();
    }

    static void handle(Message message) {
        System.out.println("handling");
        Integer.parseInt(new String(message.getBody()));
    }
}
```"#,
    rabbitmq: Some(check),
    ..BLANK
};

/// The statistics give rates over this many seconds.
const RATE_WINDOW: f64 = 5.0;

/// What a client's own description holds, and how it returns a failed message. The likeliest to loop come first.
const LIBRARIES: [(&str, &str); 8] = [
    ("connectionfactory#", "Spring AMQP, which nacks by default"),
    ("spring", "Spring AMQP, which nacks by default"),
    ("amqplib", "amqplib, whose nack requeues by default"),
    ("pika", "pika, whose basic_nack requeues by default"),
    ("golang", "a Go client, where Watermill nacks by default"),
    (".net", "the .NET client, if its code nacks"),
    ("java", "the Java client, if its code nacks"),
    ("py-amqp", "py-amqp, which has no nack"),
];

fn suspects(scene: &Scene<'_>, queue: &Queue) -> String {
    let mut ranked: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for consumer in scene.consumers(queue).filter(|consumer| consumer.acknowledges) {
        let library = consumer.library.to_lowercase();
        let known = LIBRARIES.iter().enumerate().find(|(_, (mark, _))| library.contains(mark));
        let unknown = || {
            (LIBRARIES.len() - 2, if library.is_empty() { "an unknown client" } else { &consumer.library })
        };
        let rank = known.map_or_else(unknown, |(rank, (_, habit))| (rank, *habit));
        ranked.entry(rank).or_default().push(&consumer.connection);
    }
    let described: Vec<_> = ranked
        .iter()
        .map(|((_, habit), connections)| format!("{habit} ({})", some_of(connections, 3)))
        .collect();
    if described.is_empty() {
        String::new()
    } else {
        format!(". Its consumers, the likeliest first: {}", described.join("; "))
    }
}

/// Whether there were more redeliveries than all the messages that can have been delivered are allowed.
fn is_looping(observed: &Observed, limit: u64) -> bool {
    let exceeds =
        |again: f64, all: f64| again > (limit + 1) as f64 * (all - again + observed.depth.max(1) as f64);
    let (again, all) = (observed.redeliveries, observed.deliveries);
    again.per_second > 0.0
        && (exceeds(again.total as f64, all.total as f64)
            || exceeds(again.per_second * RATE_WINDOW, all.per_second * RATE_WINDOW))
}

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let limit = Scene::work_limit(queue)
        .filter(|limit| !scene.behaviour.nack_counts && !scene.reach.is_safe(Some(*limit)))?;
    let (severity, message) = match scene.observed(queue).filter(|observed| is_looping(observed, limit)) {
        Some(observed) => (
            Severity::Loop,
            format!(
                "It is looping now, at {:.0} redeliveries a second: more than its limit of {limit} allows, so the returns do not count",
                observed.redeliveries.per_second
            ),
        ),
        None => (
            Severity::Advice,
            format!(
                "A message that is nacked with requeue, or times out, never reaches its limit of {limit} and comes back for ever"
            ),
        ),
    };
    let fix = "Put `lazaret guard` before the consumers; or return with basic.reject, once the dead-letter queue is protected; or check x-acquired-count in the consumer; or do not requeue failures that are certain to repeat";
    Some(Finding::new(severity, message + &suspects(scene, queue), fix))
}

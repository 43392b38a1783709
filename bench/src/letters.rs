//! Made-up letters. Each number gives the same one in every run.

use fastrand::Rng;
use lazaret_amqp::Content;
use lazaret_lab::message;
use serde_json::{Value, json};

/// Frames of an application's stack trace, under the one that failed. So many make about 8 KiB.
pub(crate) const LONG_TRACE: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Orders with optional fields, arrays of any length, and one of five faults.
    Json,
    /// Random bytes.
    Binary,
    /// Orders that carry a Java stack trace, of one of so many `classes`.
    Traced { classes: u64, frames: usize },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Letters {
    pub(crate) count: u64,
    /// Of each body.
    pub(crate) bytes: usize,
    pub(crate) kind: Kind,
}

fn word(random: &mut Rng, length: usize) -> String {
    (0..length).map(|_| random.lowercase()).collect()
}

pub(crate) fn order_id(number: u64) -> String {
    format!("ord-{number:09}")
}

pub(crate) fn message_id(number: u64) -> String {
    format!("{:032x}", Rng::with_seed(!number).u128(..))
}

fn add_details(order: &mut Value, random: &mut Rng) {
    let item = |random: &mut Rng| json!({ "sku": format!("sku-{}", random.u32(..90_000)), "quantity": random.u8(1..9), "price": f64::from(random.u16(..)) / 100.0 });
    order["created_at"] = format!("2027-01-02T{:02}:{:02}:00Z", random.u8(..24), random.u8(..60)).into();
    order["address"] = json!({ "name": word(random, 9), "street": word(random, 14), "city": word(random, 7), "zip": random.u32(10_000..99_999) });
    order["items"] = (0..random.u8(1..7)).map(|_| item(random)).collect();
    for optional in ["coupon", "gift_wrap", "referrer"].into_iter().filter(|_| random.bool()) {
        order[optional] = "yes".into();
    }
}

fn order(number: u64, bytes: usize, random: &mut Rng) -> String {
    let mut order = json!({ "order_id": order_id(number), "customer_id": format!("cus-{}", random.u32(..)), "amount": random.u32(..100_000) });
    if bytes > 700 {
        add_details(&mut order, random);
    }
    let fault = random.u8(..5);
    match fault {
        0 => drop(order.as_object_mut().unwrap().shift_remove("customer_id")),
        1 => order["amount"] = "19.99".into(),
        2 => order["address"] = json!(null),
        _ => {}
    }
    let padding = bytes.saturating_sub(order.to_string().len() + r#","remarks":"""#.len());
    order["remarks"] =
        (0..padding).map(|at| if at % 7 == 6 { ' ' } else { random.lowercase() }).collect::<String>().into();
    let mut body = order.to_string();
    body.truncate(body.len() - if fault == 3 { 20 } else { 0 });
    body
}

fn trace(number: u64, class: u64, frames: usize) -> String {
    let (handler, mut shared) = (word(&mut Rng::with_seed(class), 10), Rng::with_seed(0));
    let frame = |_| {
        let [package, name, method] = [11, 22, 14].map(|length| word(&mut shared, length));
        format!("\n\tat org.springframework.{package}.{name}.{method}({name}.java:{})", shared.u16(..900))
    };
    format!(
        "java.lang.IllegalStateException: cannot book {}\n\tat com.shop.{handler}.Handler.handle(Handler.java:41){}",
        order_id(number),
        (0..frames).map(frame).collect::<String>()
    )
}

impl Letters {
    /// Of 1 KiB.
    pub(crate) fn orders(count: u64) -> Self {
        Self { count, bytes: 1024, kind: Kind::Json }
    }

    /// Of 1 KiB, two to a class.
    pub(crate) fn in_many_classes(count: u64) -> Self {
        Self { kind: Kind::Traced { classes: count / 2, frames: 1 }, ..Self::orders(count) }
    }

    pub(crate) fn one(&self, number: u64) -> Content {
        let mut random = Rng::with_seed(number);
        let mut properties = json!({ "message_id": message_id(number), "headers": { "tenant": format!("t{}", random.u8(..20)) } });
        if let Kind::Traced { classes, frames } = self.kind {
            properties["headers"]["x-exception-stacktrace"] = trace(number, number % classes, frames).into();
        }
        let body = if self.kind == Kind::Binary {
            properties["content_type"] = "application/octet-stream".into();
            std::iter::repeat_with(|| random.u8(..)).take(self.bytes).collect()
        } else {
            order(number, self.bytes, &mut random).into_bytes()
        };
        message("shop", "order.created", body, properties)
    }

    pub(crate) fn all(self) -> impl Iterator<Item = Content> {
        (0..self.count).map(move |number| self.one(number))
    }
}

//! Java classes that have no business in a message.

use std::collections::{BTreeMap, BTreeSet};

/// The parts of published deserialization attacks.
const GADGETS: [&str; 22] = [
    "bsh.",
    "clojure.",
    "com.mchange.",
    "com.sun.org.apache.",
    "com.sun.rowset.",
    "com.sun.syndication.",
    "java.lang.ProcessBuilder",
    "java.lang.reflect.Proxy",
    "java.rmi.",
    "javax.management.",
    "javax.naming.",
    "javax.script.",
    "org.apache.commons.beanutils.",
    "org.apache.commons.collections.functors.",
    "org.apache.commons.collections4.functors.",
    "org.apache.xalan.",
    "org.codehaus.groovy.runtime.",
    "org.mozilla.javascript.",
    "org.python.core.",
    "org.springframework.beans.factory.",
    "org.springframework.context.support.",
    "sun.reflect.",
];
const PLAIN: [&str; 6] = ["java.lang.", "java.util.", "java.math.", "java.time.", "java.sql.", "["];
/// What ActiveMQ's client and Spring say of a class outside the packages that they trust.
const REFUSALS: [&str; 2] = ["Forbidden class ", "deserialize unauthorized class "];

fn maker(class: &str) -> &str {
    class.match_indices('.').nth(1).map_or(class, |(end, _)| &class[..end])
}

/// Each with the reason. A letter is the classes in its body, and its exception's text.
pub fn suspicious_classes(letters: &[(Vec<String>, String)]) -> BTreeMap<String, &'static str> {
    let is_plain = |class: &str| PLAIN.iter().any(|prefix| class.starts_with(prefix));
    let mut uses: BTreeMap<&str, usize> = BTreeMap::new();
    for (classes, _) in letters {
        let makers: BTreeSet<_> =
            classes.iter().filter(|class| !is_plain(class)).map(|class| maker(class)).collect();
        makers.into_iter().for_each(|maker| *uses.entry(maker).or_default() += 1);
    }
    let commonest = uses.values().copied().max().unwrap_or(0);
    let mut found = BTreeMap::new();
    for (classes, exception) in letters {
        let refused =
            REFUSALS.iter().find_map(|words| exception.split_once(words)?.1.split([' ', '!', ';']).next());
        found.extend(refused.map(|class| (class.to_owned(), "the consumer refused it as untrusted")));
        for class in classes {
            let name = class.trim_start_matches('[').trim_start_matches('L');
            if GADGETS.iter().any(|prefix| name.starts_with(prefix)) {
                found.insert(class.clone(), "known deserialization attacks use it");
            } else if uses.get(maker(class)).is_some_and(|uses| uses * 10 <= commonest) {
                found
                    .entry(class.clone())
                    .or_insert("it is from a package that the other letters do not use");
            }
        }
    }
    found
}

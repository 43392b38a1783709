//! Mutates examples, and mutates further what the parser still takes.
//!
//! A run is the same every time. `LAZARET_TEST_SEED` gives another, and `LAZARET_FUZZ_SECONDS` makes each test go on
//! for that long.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;

const IS_CAPPED: &str = "LAZARET_FUZZ_IS_CAPPED";
const LARGEST_INPUT: usize = 64 << 10;
/// A zstd frame may ask for half of this. A length that is believed, or a tree out of proportion, asks for more.
const MEMORY_KIB: usize = 256 << 10;
const CPU_SECONDS: u64 = 120;
const SURVIVORS: usize = 200;
const EDGES: [u64; 12] = [0, 1, 2, 0x7f, 0x80, 0xff, 0x100, 0x7fff, 0xffff, 0x7fff_ffff, 1 << 63, u64::MAX];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

fn stretch(random: &mut Rng, length: usize) -> std::ops::Range<usize> {
    let (start, longest) = (random.usize(..=length), 1 << random.u8(..8));
    start..length.min(start + random.usize(1..=longest))
}

fn mutate(random: &mut Rng, input: &mut Vec<u8>, other: &[u8], words: &[&[u8]]) {
    let place = stretch(random, input.len());
    let (at, width) = (place.start, 1_usize << random.u8(..4));
    let over = |width: usize| at..input.len().min(at + width);
    let nearby = |step: i8| vec![input.get(at).map_or(0, |byte| byte.wrapping_add_signed(step))];
    let (replaced, new) = match random.u8(..20) {
        0..3 => (over(1), vec![random.u8(..)]),
        3..6 => (over(1), nearby(random.i8(-4..5))),
        6..9 => (over(width), random.choice(EDGES).unwrap().to_be_bytes()[8 - width..].to_vec()),
        9..13 => {
            let word = random.choice(words).unwrap();
            (if random.bool() { over(word.len()) } else { at..at }, word.to_vec())
        }
        13..15 => (place, Vec::new()),
        15..17 => (place, other[stretch(random, other.len())].to_vec()),
        17 => (at..at, input[place].to_vec()),
        // Long lists and deep nesting.
        18 => (at..at, input[place].repeat(1 << random.u8(..10))),
        _ => (at..input.len(), Vec::new()),
    };
    input.splice(replaced, new);
    input.truncate(LARGEST_INPUT);
}

/// Runs the calling test again, alone in a process with a cap on memory and CPU time.
fn run_capped(test: &str, seconds: u64) {
    let caps = format!("ulimit -d {MEMORY_KIB} && ulimit -t {} && exec \"$@\"", CPU_SECONDS + seconds);
    let mut shell = Command::new("sh");
    shell.args(["-c", &caps, "sh"]).arg(std::env::current_exe().unwrap()).args([
        "--exact",
        test,
        "--nocapture",
    ]);
    let output = shell.env(IS_CAPPED, "1").stderr(Stdio::inherit()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains(" 1 passed"), "{}\n{said}", output.status);
}

/// `check` asserts what must hold for any input, and says whether the parser took it. `words` mean something in the format.
pub(crate) fn fuzz(cases: u64, examples: &[Vec<u8>], words: &[&[u8]], mut check: impl FnMut(&[u8]) -> bool) {
    let (test, seconds) =
        (std::thread::current().name().unwrap().to_owned(), setting("LAZARET_FUZZ_SECONDS"));
    if setting(IS_CAPPED).is_none() {
        return run_capped(&test, seconds.unwrap_or(0));
    }
    for example in examples {
        assert!(check(example), "an example is refused: {}", example.escape_ascii());
    }
    let seed = setting("LAZARET_TEST_SEED").unwrap_or(0);
    let (mut random, mut survivors) = (Rng::with_seed(seed), vec![examples[0].clone(); SURVIVORS]);
    let (start, mut tried, mut taken, mut slowest) = (Instant::now(), 0, 0, Duration::ZERO);
    while seconds.map_or(tried < cases, |seconds| start.elapsed().as_secs() < seconds) {
        let parents = if random.bool() { examples } else { &survivors[..] };
        let (mut input, other) = (random.choice(parents).unwrap().clone(), random.choice(examples).unwrap());
        for _ in 0..1 << random.u8(..3) {
            mutate(&mut random, &mut input, other, words);
        }
        let began = Instant::now();
        let Ok(is_taken) = catch_unwind(AssertUnwindSafe(|| check(&input))) else {
            panic!("case {tried} of seed {seed}: b\"{}\"", input.escape_ascii());
        };
        (tried, slowest) = (tried + 1, slowest.max(began.elapsed()));
        if is_taken {
            taken += 1;
            survivors[random.usize(..SURVIVORS)] = input;
        }
    }
    assert!(taken > tried / 100 && taken < tried, "{taken} of {tried} were taken, so the run shows little");
    if seconds.is_some() {
        eprintln!("{test}: {tried} cases, {taken} taken, the slowest in {slowest:.0?}");
    }
}

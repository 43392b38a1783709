//! The process that runs an expression: one line of JSON in, one line out.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::time::{Duration, Instant};

use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, ValT, Vars, data};
use jaq_json::Val;
use lazaret_core::body::MAX_DECODED;
use lazaret_core::text::shorten;
use rustix::process::{Resource, Rlimit, getppid, setrlimit};

use super::reach::fields_seen_by;
use super::{BATCH_BYTES, Mode};

pub(crate) const COMMAND: &str = "jq-worker";
/// Starts an answer that is a failure, as no JSON does.
pub(super) const FAILURE: char = '!';
const MEMORY: u64 = 2 << 30;
/// Answers leave together, but soon enough that a long silence is about one letter.
const LONGEST_HELD: Duration = Duration::from_millis(20);

/// jaq reads a text as any number of values, so that "12,50" would give 12 and an error that `|=` never sees.
const STRICT_PARSING: &str = r#"
    def _values_in: fromjson;
    def fromjson: [_values_in] | if length == 1 then .[0] else error("it is not one JSON value") end;
    def tonumber: numbers // (fromjson | numbers) // error("it is not a number");
    def toboolean: if isboolean then . else fromjson | if isboolean then . else error("it is not a boolean") end end;
"#;

type Filter = jaq_core::Filter<data::JustLut<Val>>;

fn compile(code: &str) -> Result<Filter, String> {
    let own = load::parse(STRICT_PARSING, |parser| parser.defs()).into_iter().flatten();
    let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).chain(own);
    let functions =
        jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs()).filter(|(name, ..)| *name != "env");
    let arena = Arena::default();
    let near = |found: &str| {
        if found.is_empty() { "at its end".into() } else { format!("at {:?}", shorten(found, 20)) }
    };
    let modules = Loader::new(definitions).load(&arena, File { code, path: () }).map_err(|errors| {
        let first = errors.into_iter().find_map(|(_, error)| match error {
            load::Error::Io(_) => Some("it cannot import modules".into()),
            load::Error::Lex(all) => {
                all.first().map(|(wanted, found)| format!("expected {} {}", wanted.as_str(), near(found)))
            }
            load::Error::Parse(all) => {
                all.first().map(|(wanted, found)| format!("expected {} {}", wanted.as_str(), near(found)))
            }
        });
        first.unwrap_or_default()
    })?;
    Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
        let first = errors.iter().flat_map(|(_, undefined)| undefined).next();
        first.map(|(name, kind)| format!("there is no {} {name}", kind.as_str())).unwrap_or_default()
    })
}

/// jq's messages quote the values involved, which may be secrets.
fn without_values(message: &str) -> String {
    lazaret_core::class::mask_values(message)
}

fn answer(filter: &Filter, mode: Mode, line: &[u8]) -> Result<String, String> {
    let input = jaq_json::read::parse_single(line).map_err(|cause| cause.to_string())?;
    let context = Ctx::<data::JustLut<Val>>::new(&filter.lut, Vars::new([]));
    let mut outputs = filter.id.run((context, input)).map(|output| {
        output.map_err(|stop| {
            stop.get_err().map_or_else(|_| "it halted".into(), |cause| without_values(&cause.to_string()))
        })
    });
    match mode {
        Mode::Test => {
            let decisive = outputs.find(|output| output.as_ref().map_or(true, ValT::as_bool));
            Ok(decisive.transpose()?.is_some().to_string())
        }
        Mode::Transform => match (outputs.next().transpose()?, outputs.next()) {
            (Some(output), None) => Some(output.to_string())
                .filter(|text| text.len() <= MAX_DECODED)
                .ok_or("its result is over 16 MiB".into()),
            (Some(_), Some(_)) => Err("it gave more than one result".into()),
            (None, _) => Err("it gave no result".into()),
        },
    }
}

pub(crate) fn serve() -> io::Result<()> {
    let _ = setrlimit(Resource::As, Rlimit { current: Some(MEMORY), maximum: Some(MEMORY) });
    // A core file would hold the letter.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let parent = getppid();
    std::thread::spawn(move || {
        while getppid() == parent {
            std::thread::sleep(Duration::from_secs(1));
        }
        std::process::exit(1);
    });
    let (mut input, mut line) = (BufReader::with_capacity(BATCH_BYTES, io::stdin().lock()), Vec::new());
    let (mut output, mut flushed_at) =
        (BufWriter::with_capacity(BATCH_BYTES, io::stdout().lock()), Instant::now());
    input.read_until(b'\n', &mut line)?;
    let (program, mode): (String, Mode) = serde_json::from_slice(&line)?;
    let filter = compile(&program);
    let mut reply = filter
        .as_ref()
        .map(|_| serde_json::json!(fields_seen_by(&program)).to_string())
        .map_err(Clone::clone);
    loop {
        match reply {
            Ok(result) => writeln!(output, "{result}")?,
            Err(cause) => writeln!(output, "{FAILURE}{}", cause.replace(['\n', '\r'], " "))?,
        }
        if !input.buffer().contains(&b'\n') || flushed_at.elapsed() > LONGEST_HELD {
            output.flush()?;
            flushed_at = Instant::now();
        }
        line.clear();
        let (Ok(filter), 1..) = (&filter, input.read_until(b'\n', &mut line)?) else { return Ok(()) };
        reply = answer(filter, mode, &line);
    }
}

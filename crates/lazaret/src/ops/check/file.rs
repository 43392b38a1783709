//! Checks a definitions file or an `activemq.xml`, and writes its fixes as a patch.

use std::collections::BTreeSet;
use std::path::Path;

use lazaret_core::check::rabbitmq::DefinitionsFile;
use lazaret_core::check::{Edit, Report, SourceFile, activemq};
use lazaret_core::{Error, Result};
use lazaret_topology::Version;

use super::{Audit, Request, clients_in, judge_activemq, judge_rabbitmq};
use crate::context::Context;
use crate::files;

const MOST_IMPORTS: usize = 200;

fn load(path: &Path) -> Result<SourceFile> {
    Ok(SourceFile::new(path.display().to_string(), files::read_text(path)?))
}

/// The vault adds what captured letters show of ActiveMQ's clients.
pub fn check_file(path: &Path, request: &Request, context: Option<&Context>) -> Result<Audit> {
    let source = load(path)?;
    let (mut audit, sources, edits) = match source.text.trim_start().chars().next() {
        Some('<') => check_xml(source, request, context)?,
        Some(_) => check_definitions(source, request)?,
        None => {
            return Err(Error::input(format!(
                "{} is empty; give a definitions file or an activemq.xml",
                path.display()
            )));
        }
    };
    audit.subject = format!("{}: {}", path.display(), audit.subject);
    audit.patch = request
        .wants_fixes
        .then(|| sources.iter().map(|source| patch(source, &edits, request)).collect::<Result<_>>())
        .transpose()?;
    Ok(audit)
}

fn check_definitions(source: SourceFile, request: &Request) -> Result<(Audit, Vec<SourceFile>, Vec<Edit>)> {
    let file = DefinitionsFile::read(&source, &request.placeholders)?;
    let mut audit =
        judge_rabbitmq(&file.vhosts, file.version.as_deref().and_then(Version::parse), request, true)?;
    for finding in audit.report.findings.iter_mut().chain(&mut audit.report.ended) {
        finding.place = file.place_of(finding.vhost.as_deref().unwrap_or_default(), &finding.queue);
    }
    audit.report.cannot_judge(
        "consumers, and queues that applications declare; check the live broker for those",
        None,
    );
    for queue in &file.mistyped {
        audit.report.cannot_judge(
            "a queue's \"type\", which an import ignores; the vhost's default is assumed, or set x-queue-type",
            Some(queue.as_str()),
        );
    }
    let edits = file.edits(&audit.plans);
    Ok((Audit { report: audit.report.settle(&request.accepted), ..audit }, vec![source], edits))
}

fn check_xml(
    source: SourceFile,
    request: &Request,
    context: Option<&Context>,
) -> Result<(Audit, Vec<SourceFile>, Vec<Edit>)> {
    let mut report = Report::default();
    let sources = with_imports(source, request, &mut report)?;
    let letters =
        context.map(|context| clients_in(&context.vault(), |_| true)).transpose()?.unwrap_or_default();
    for setup in activemq::read(&sources, &request.placeholders)? {
        report.absorb(judge_activemq(setup, request, &letters)?);
    }
    let report = report.settle(&request.accepted);
    let edits = report
        .findings
        .iter()
        .filter(|finding| finding.is_serious())
        .flat_map(|finding| finding.edits.clone())
        .collect();
    let version =
        request.upgrade_to.as_ref().or(request.version.as_ref()).map(|version| format!(" {version}"));
    Ok((
        Audit { subject: format!("ActiveMQ{}", version.unwrap_or_default()), report, ..Audit::default() },
        sources,
        edits,
    ))
}

/// Only files are followed. What lies on a class path or a server is not fetched.
fn with_imports(first: SourceFile, request: &Request, report: &mut Report) -> Result<Vec<SourceFile>> {
    let mut seen: BTreeSet<_> = Path::new(&first.name).canonicalize().into_iter().collect();
    let (mut sources, mut next) = (vec![first], 0);
    while let Some(source) = sources.get(next) {
        let folder = Path::new(&source.name).parent().map(Path::to_owned).unwrap_or_default();
        for resource in activemq::imports(source, &request.placeholders)? {
            // Spring reads even a path that starts with a slash as relative, unless it says `file:`.
            let path = resource
                .strip_prefix("file:")
                .map_or_else(|| folder.join(resource.trim_start_matches('/')), Into::into);
            match path.canonicalize().ok().filter(|real| request.follows_imports && real.is_file()) {
                None => report.cannot_judge("what the imports that were not found hold", Some(&resource)),
                Some(_) if sources.len() > MOST_IMPORTS => {
                    return Err(Error::input(format!("more than {MOST_IMPORTS} files are imported")));
                }
                Some(real) if seen.insert(real.clone()) => sources.push(load(&path)?),
                Some(_) => {}
            }
        }
        next += 1;
    }
    Ok(sources)
}

fn patch(source: &SourceFile, edits: &[Edit], request: &Request) -> Result<String> {
    if edits.iter().all(|edit| edit.file != source.name) {
        return Ok(String::new());
    }
    // A patch must match the file's own bytes, of which the text lacks a byte-order mark.
    let bytes = files::read_bytes(Path::new(&source.name))?;
    let mark = bytes.strip_suffix(source.text.as_bytes()).and_then(|mark| str::from_utf8(mark).ok());
    let mark =
        mark.ok_or_else(|| Error::input(format!("a patch needs UTF-8; save {} as that", source.name)))?;
    let [before, after] = [&source.text, &source.edited(edits)].map(|text| format!("{mark}{text}"));
    let changes = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(10))
        .diff_lines(&before, &after);
    // The server finds an upload's path in the answer, and takes its folder out.
    let name =
        below_here(&source.name).filter(|_| request.follows_imports).unwrap_or_else(|| source.name.clone());
    Ok(changes.unified_diff().header(&name, &name).to_string())
}

/// `git apply` takes no path that is absolute, or has `.` or `..` in it.
fn below_here(name: &str) -> Option<String> {
    let [file, here] = [name, "."].map(|path| Path::new(path).canonicalize().ok());
    Some(file?.strip_prefix(here?).ok()?.display().to_string())
}

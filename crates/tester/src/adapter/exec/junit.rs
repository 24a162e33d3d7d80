//! Reads the JUnit files that a suite has just written.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    time::SystemTime,
};

use insitu_model::{Case, Verdict};
use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};
use walkdir::WalkDir;

const MAX_REPORT_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("it wrote no report at {}", .0.display())]
    Missing(PathBuf),
    #[error("cannot read its report {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, ReadError),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Xml(#[from] quick_xml::Error),
    #[error("it ends in the middle")]
    Truncated,
    #[error("reports may have 32 MiB in all")]
    TooLarge,
}

/// A file, or a folder of `.xml` files, with what it held before the suite ran.
pub struct Report {
    place: PathBuf,
    earlier: HashSet<(PathBuf, SystemTime)>,
}

impl Report {
    pub fn expected_at(place: PathBuf) -> Self {
        let mut report = Self { place, earlier: HashSet::new() };
        report.earlier = report.files().collect();
        report
    }

    fn files(&self) -> impl Iterator<Item = (PathBuf, SystemTime)> {
        WalkDir::new(&self.place).sort_by_file_name().into_iter().flatten().filter_map(|found| {
            let is_xml = found.depth() == 0 || found.path().extension()? == "xml";
            let details =
                found.path().metadata().ok().filter(|details| is_xml && details.is_file())?;
            Some((found.into_path(), details.modified().ok()?))
        })
    }

    /// Ignores files that the suite did not rewrite.
    pub fn read(&self) -> Result<Vec<Case>, ReportError> {
        let fresh: Vec<_> = self.files().filter(|file| !self.earlier.contains(file)).collect();
        if fresh.is_empty() {
            return Err(ReportError::Missing(self.place.clone()));
        }
        let (mut cases, mut room) = (Vec::new(), MAX_REPORT_BYTES);
        for (file, _) in fresh {
            let unreadable = |cause| ReportError::Unreadable(file.clone(), cause);
            let mut text = File::open(&file).map_err(|error| unreadable(error.into()))?.take(room);
            let parsed = parse(BufReader::new(&mut text));
            room = text.limit();
            if room == 0 {
                return Err(unreadable(ReadError::TooLarge));
            }
            cases.extend(parsed.map_err(unreadable)?);
        }
        Ok(cases)
    }
}

fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    let value = element.try_get_attribute(name).ok()??;
    let text = value.normalized_value(XmlVersion::Implicit1_0).ok()?;
    (!text.is_empty()).then(|| text.into())
}

fn new_case(element: &BytesStart<'_>) -> Case {
    let names = [attribute(element, "classname"), attribute(element, "name")];
    let seconds = attribute(element, "time").and_then(|time| time.parse::<f64>().ok());
    let was_run =
        !matches!(attribute(element, "status").as_deref(), Some("notrun" | "disabled" | "skipped"));
    Case {
        name: names.into_iter().flatten().collect::<Vec<_>>().join("."),
        verdict: if was_run { Verdict::Pass } else { Verdict::None },
        reason: None,
        duration_ms: seconds
            .map(|seconds| seconds * 1000.0)
            .filter(|time| time.is_finite())
            .unwrap_or(0.0),
    }
}

/// An open element whose attributes say that something within it failed.
struct FailureCount {
    depth: usize,
    cases_before: usize,
    reason: String,
}

fn claimed_failure(element: &BytesStart<'_>) -> Option<String> {
    if !matches!(element.local_name().as_ref(), "testsuites" | "testsuite" | "testcase") {
        return None;
    }
    ["failures", "errors", "status"].into_iter().find_map(|name| {
        let value = attribute(element, name)?.trim().to_lowercase();
        let has_failed = match name {
            "status" => value.starts_with("fail") || value.starts_with("error"),
            _ => value.parse::<u64>().is_ok_and(|count| count > 0),
        };
        has_failed.then(|| format!("{name}=\"{value}\" in the report"))
    })
}

fn suite_itself() -> Case {
    Case { name: "the suite itself".into(), verdict: Verdict::Pass, reason: None, duration_ms: 0.0 }
}

/// To JUnit an `error` is a test that threw, as it does when the system is down, so it is a fail.
fn parse(text: impl BufRead) -> Result<Vec<Case>, ReadError> {
    let mut reader = Reader::from_reader(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut cases, mut buffer) = (Vec::<Case>::new(), Vec::new());
    let (mut depth, mut in_case, mut in_reason) = (0usize, false, false);
    // `failed_up_to` counts the cases up to the last that failed.
    let (mut claims, mut failed_up_to) = (Vec::new(), 0);
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer)?;
        let piece = match event {
            Event::Eof if depth > 0 => return Err(ReadError::Truncated),
            Event::Eof => return Ok(cases),
            Event::Start(element) => {
                depth += 1;
                let claim = |reason| FailureCount { depth, cases_before: cases.len(), reason };
                claims.extend(claimed_failure(&element).map(claim));
                let verdict = match element.local_name().as_ref() {
                    "testcase" => {
                        cases.push(new_case(&element));
                        in_case = true;
                        continue;
                    }
                    "failure" | "error" => Verdict::Fail,
                    "skipped" if in_case => Verdict::None,
                    _ => continue,
                };
                if !in_case {
                    cases.push(suite_itself());
                }
                if verdict == Verdict::Fail {
                    failed_up_to = cases.len();
                }
                if let Some(case) = cases.last_mut().filter(|case| case.verdict != Verdict::Fail) {
                    (case.verdict, case.reason) = (verdict, attribute(&element, "message"));
                    in_reason = case.reason.is_none();
                }
                continue;
            }
            Event::End(element) => {
                let claim = claims.pop_if(|claim| claim.depth == depth);
                if let Some(unmet) = claim.filter(|claim| failed_up_to <= claim.cases_before) {
                    cases.extend((!in_case).then(suite_itself));
                    failed_up_to = cases.len();
                    if let Some(case) = cases.last_mut() {
                        (case.verdict, case.reason) = (Verdict::Fail, Some(unmet.reason));
                    }
                }
                depth = depth.saturating_sub(1);
                in_case &= element.local_name().as_ref() != "testcase";
                in_reason = false;
                continue;
            }
            Event::Text(text) if in_reason => text.xml10_content().into_owned(),
            Event::CData(text) if in_reason => text.xml10_content().into_owned(),
            Event::GeneralRef(name) if in_reason => {
                let written = format!("&{};", name.xml10_content());
                quick_xml::escape::unescape(&written).map(Into::into).unwrap_or_default()
            }
            _ => continue,
        };
        if let Some(case) = cases.last_mut() {
            case.reason.get_or_insert_default().push_str(&piece);
        }
    }
}

//! The results as JUnit XML: one test case a family, and one each for failed known-answer checks and for an error that
//! ended the run.

use std::io::{self, Write};
use std::path::Path;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use tensorweft::{Error, Result};

use super::rounds::{Outcome, Status};
use crate::console::plain;

struct TestCase {
    name: &'static str,
    seconds: f64,
    /// The element that says what went wrong, and its text.
    problem: Option<(&'static str, String)>,
}

pub fn write(
    path: &Path,
    suite: &str,
    outcomes: &[Outcome],
    failed_checks: &[String],
    error: Option<&Error>,
) -> Result<()> {
    let of_family = |outcome: &Outcome| TestCase {
        name: outcome.family.name,
        seconds: outcome.time.as_secs_f64(),
        problem: match outcome.status() {
            Status::Passed => None,
            Status::Failed => Some(("failure", outcome.failures.join("\n"))),
            Status::Skipped => Some(("skipped", "the device was lost".into())),
        },
    };
    let of_error =
        |error: &Error| TestCase { name: "device", seconds: 0.0, problem: Some(("error", error.to_string())) };
    let problem = (!failed_checks.is_empty()).then(|| ("failure", failed_checks.join("\n")));
    let checks = problem.is_some().then_some(TestCase { name: "known_answers", seconds: 0.0, problem });
    let cases: Vec<TestCase> = outcomes.iter().map(of_family).chain(checks).chain(error.map(of_error)).collect();
    tensorweft::internal::files::write_file(path, |file| document(file, &plain(suite), &cases))
}

fn document(file: impl Write, suite: &str, cases: &[TestCase]) -> io::Result<()> {
    let count = |tag| cases.iter().filter(|case| case.problem.as_ref().is_some_and(|(kind, _)| *kind == tag)).count();
    let counts = [
        ("tests", cases.len()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ];
    let counts = counts.map(|(key, count)| (key, count.to_string()));
    let mut writer = Writer::new_with_indent(file, ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").write_inner_content(|writer| {
        let element = writer.create_element("testsuite").with_attribute(("name", suite));
        let element = element.with_attributes(counts.iter().map(|(key, count)| (*key, &count[..])));
        element.write_inner_content(|writer| cases.iter().try_for_each(|case| test_case(writer, suite, case))).map(drop)
    })?;
    writer.into_inner().write_all(b"\n")
}

fn test_case(writer: &mut Writer<impl Write>, suite: &str, case: &TestCase) -> io::Result<()> {
    let time = format!("{:.3}", case.seconds);
    let attributes = [("classname", suite), ("name", case.name), ("time", &time)];
    let element = writer.create_element("testcase").with_attributes(attributes);
    let Some((tag, text)) = &case.problem else { return element.write_empty().map(drop) };
    // XML cannot hold control characters, even escaped.
    let lines: Vec<String> = text.lines().map(plain).collect();
    let problem = |writer: &mut Writer<_>| {
        let element = writer.create_element(*tag).with_attribute(("message", lines.first().map_or("", String::as_str)));
        element.write_text_content(BytesText::new(&lines.join("\n"))).map(drop)
    };
    element.write_inner_content(problem).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_counted_and_stays_text() {
        let failed =
            TestCase { name: "conv", seconds: 1.5, problem: Some(("failure", "1 < 2\n\u{1b}</failure>".into())) };
        let mut xml = Vec::new();
        document(&mut xml, "a \"card\"", &[TestCase { name: "pool", seconds: 0.0, problem: None }, failed]).unwrap();
        let xml = String::from_utf8(xml).unwrap();
        assert!(xml.contains(r#"name="a &quot;card&quot;" tests="2" failures="1" errors="0" skipped="0""#), "{xml}");
        assert!(xml.contains("<failure message=\"1 &lt; 2\">1 &lt; 2\n\\u{1b}&lt;/failure&gt;</failure>"), "{xml}");
    }
}

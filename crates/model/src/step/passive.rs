//! Checks the matchers and captures that look at business traffic, where no test gives them files or variables.

use super::{Capture, Expect, Generated, Pattern, XPath, json_path::JsonPath, status};
use crate::{Checker, Template};

pub(crate) fn check_passive(
    expect: Option<&Expect>,
    capture: Option<&Capture>,
    is_reply: bool,
    checker: &mut Checker,
) {
    let (mut templates, mut paths): (Vec<&Template>, Vec<&JsonPath>) = Default::default();
    if let Some(expect) = expect {
        check_expect(expect, is_reply, checker);
        expect.templates(&mut |template| templates.push(template));
        paths.extend(expect.json.keys());
    }
    if let Some(Capture { json, xpath, header, regex, all, .. }) = capture {
        if *all
            || [json.is_some(), xpath.is_some(), header.is_some()].iter().filter(|&&it| it).count()
                > 1
        {
            checker.report(
                "a key is one value",
                "give one of `json`, `xpath` and `header`, without `all`",
            );
        }
        templates.extend(json.iter().map(JsonPath::template));
        templates
            .extend(xpath.iter().map(XPath::template).chain(regex.iter().map(Pattern::template)));
        paths.extend(json);
    }
    paths.into_iter().for_each(|path| path.check_new(checker));
    let is_time = |name: &&str| matches!(Generated::parse(name), Some(Generated::Time(..)));
    if let Some(name) = templates.iter().flat_map(|it| it.variables()).find(|name| !is_time(name)) {
        let remedy =
            "a monitor knows only `{{ now }}`, `{{ env.NAME }}`, and in a path `{{ key }}`";
        checker.report(format!("`{name}` has no value here"), remedy);
    }
}

fn check_expect(expect: &Expect, is_reply: bool, checker: &mut Checker) {
    let unfit = [
        ("status", expect.status.is_some() && !is_reply),
        ("within", expect.within.is_some() && !is_reply),
        ("exit_code", expect.exit_code.is_some()),
        ("stdout", expect.stdout.is_some()),
        ("stderr", expect.stderr.is_some()),
        ("certificate_days", expect.certificate_days.is_some()),
    ];
    for (key, _) in unfit.into_iter().filter(|(_, is_unfit)| *is_unfit) {
        let message = if is_reply { "reply" } else { "request" };
        checker.report_at(key, format!("a {message} at a gate has no `{key}`"), "remove it");
    }
    for name in expect.headers.keys().filter(|name| name.parse::<http::HeaderName>().is_err()) {
        checker.report_at("headers", format!("`{name}` cannot name a header"), "correct it");
    }
    let is_known =
        |name: &str| status::http_codes(name).is_some() || status::grpc_code(name).is_some();
    if expect.status.as_ref().is_some_and(|matcher| !status::names_only(matcher, is_known)) {
        checker.report_at("status", "this is not a status", "write one like 201, 4xx or NOT_FOUND");
    }
    let mut files = Vec::new();
    expect.schema_files(&mut files);
    if !files.is_empty() {
        checker.report_at("json", "no file travels with a monitor", "write the schema in place");
    }
}

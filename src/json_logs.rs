//! Logs as one JSON object a line.

use std::{fmt, time::SystemTime};

use serde_json::{Value, json};
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let mut line = Line(json!({
            "timestamp": humantime::format_rfc3339_micros(now).to_string(),
            "level": event.metadata().level().as_str(),
        }));
        event.record(&mut line);
        writeln!(writer, "{}", line.0)
    }
}

struct Line(Value);

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0[field.name()] = format!("{value:?}").into();
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = value.into();
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0[field.name()] = value.into();
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0[field.name()] = value.into();
    }
}

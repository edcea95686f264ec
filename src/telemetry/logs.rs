//! Logs as flat JSON lines on standard output. A line inherits the fields of the spans that it is written in.

use std::{collections::BTreeMap, fmt, io::Write};

use serde::Serialize;
use serde_json::Value;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
    subscriber::{DefaultGuard, SetGlobalDefaultError},
};
use tracing_subscriber::{
    Layer,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

use crate::model::Timestamp;

/// The field whose text is JSON, to be embedded as such.
const EMBEDDED: &str = "rejections";
/// It logs each failed request, which the caller then reports once, with what it was for.
const REQUEST_TRACER: &str = "kube_client::client::builder";

/// Starts logging for the whole process.
pub fn init(level: Level) -> Result<(), SetGlobalDefaultError> {
    // A closed pipe is no reason to stop scaling the cluster.
    let sink = |line: &[u8]| drop(std::io::stdout().write_all(line));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(JsonLines { level, sink }))
}

/// Hands this thread's lines to `sink` until the guard is dropped.
pub fn capture(level: Level, sink: impl Fn(&[u8]) + Send + Sync + 'static) -> DefaultGuard {
    tracing::subscriber::set_default(tracing_subscriber::registry().with(JsonLines { level, sink }))
}

struct JsonLines<W> {
    level: Level,
    sink: W,
}

#[derive(Serialize)]
struct Line {
    level: &'static str,
    time: String,
    message: Option<Value>,
    #[serde(flatten)]
    fields: BTreeMap<&'static str, Value>,
}

impl<S, W> Layer<S> for JsonLines<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: Fn(&[u8]) + 'static,
{
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let level = *metadata.level();
        if is_ours(metadata) {
            // An error line needs its spans' identifiers whatever their level.
            metadata.is_span() || level <= self.level
        } else {
            metadata.is_event() && level <= self.level.min(Level::WARN) && metadata.target() != REQUEST_TRACER
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut extensions = span.extensions_mut();
        if let Some(fields) = extensions.get_mut::<Fields>() {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            let inherited = span.extensions().get::<Fields>().map(|inherited| inherited.0.clone());
            fields.0.extend(inherited.into_iter().flatten());
        }
        event.record(&mut fields);
        let (metadata, mut fields) = (event.metadata(), fields.0);
        if !is_ours(metadata) {
            fields.insert("logger", metadata.target().into());
        }
        let (time, message) = (format!("{:.3}", Timestamp::now()), fields.remove("message"));
        if let Ok(mut line) = serde_json::to_vec(&Line { level: metadata.level().as_str(), time, message, fields }) {
            line.push(b'\n');
            (self.sink)(&line);
        }
    }
}

fn is_ours(metadata: &Metadata<'_>) -> bool {
    metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
}

#[derive(Default)]
struct Fields(BTreeMap<&'static str, Value>);

impl Visit for Fields {
    /// Empty text stands for an identifier that is not known, and is left out.
    fn record_str(&mut self, field: &Field, text: &str) {
        if !text.is_empty() {
            let embedded = if field.name() == EMBEDDED { serde_json::from_str::<Value>(text).ok() } else { None };
            self.0.insert(field.name(), embedded.unwrap_or_else(|| text.into()));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_is_flat_and_inherits_from_its_span() {
        let (sender, lines) = mpsc::channel();
        let sink = move |line: &[u8]| sender.send(line.to_vec()).unwrap();
        let subscriber = tracing_subscriber::registry().with(JsonLines { level: Level::WARN, sink });
        tracing::subscriber::with_default(subscriber, || {
            let _span = tracing::info_span!("claim", nodeclaim = "x86-a", node = None::<&str>).entered();
            tracing::info!("below the level");
            tracing::error!(target: "kube_client::client::builder", "reported by the caller");
            tracing::error!(count = 3, rejections = %json!([{ "name": "x86" }]), "two\nlines");
        });

        let lines: Vec<_> = lines.try_iter().collect();
        let [line] = lines.as_slice() else { panic!("{} lines", lines.len()) };
        let mut line: Value = serde_json::from_slice(line).unwrap();
        assert!(line["time"].take().as_str().unwrap().parse::<Timestamp>().is_ok());
        let expected = json!({
            "level": "ERROR", "time": null, "message": "two\nlines",
            "nodeclaim": "x86-a", "count": 3, "rejections": [{ "name": "x86" }],
        });
        assert_eq!(line, expected);
    }
}

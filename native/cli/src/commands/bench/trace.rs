//! `--trace`: a run's launches in the JSON format of Chrome's tracing, which Perfetto opens.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tensorweft::Result;
use tensorweft::internal::plans::Launch;

/// Only durations are measured, so launches are laid end to end.
pub fn write(path: &Path, device: &str, run: &[(Launch, Duration)]) -> Result<()> {
    let mut events = vec![json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": device}})];
    let (mut start, microseconds) = (Duration::ZERO, |time: Duration| time.as_nanos() as f64 / 1e3);
    for (Launch { kernel, summary, node, flops, bytes, .. }, time) in run {
        events.push(json!({
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": microseconds(start),
            "dur": microseconds(*time),
            "name": summary,
            "cat": kernel,
            "args": {"node": &**node, "flops": flops, "bytes": bytes},
        }));
        start += *time;
    }
    tensorweft::internal::files::write_file(path, |file| {
        Ok(serde_json::to_writer(file, &json!({"traceEvents": events}))?)
    })
}

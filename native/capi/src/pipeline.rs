//! Pipelines, which take and give JSON.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use tensorweft::{Error, Pipeline, Value};

use crate::arguments::{c_text, free, given, handle, result, text};
use crate::device::WeftDevice;
use crate::status::{WeftStatus, guarded};

/// A model with its tokenizer or processor, for one task. Its inputs, options and results are those of transformers'
/// pipeline of the same name.
pub struct WeftPipeline(Pipeline);

/// `task` is a name such as "text-classification". `model` is a folder, a model's file, or OWNER/REPO on the Hugging
/// Face hub.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_pipeline_load(
    task: *const c_char,
    model: *const c_char,
    device: *const WeftDevice,
    pipeline: *mut *mut WeftPipeline,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, task, model, device) = unsafe {
            (
                result("pipeline", pipeline, null_mut())?,
                text("task", task)?,
                text("model", model)?,
                given("device", device)?,
            )
        };
        Pipeline::load(task.parse()?, model, &device.device).map(|loaded| *place = handle(WeftPipeline(loaded)))
    })
}

/// `inputs` is JSON: one input, such as a text or the path of a picture or a recording, or a list of them. `options` is
/// a JSON object, or null. The result is JSON, for `weft_text_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_pipeline_run(
    pipeline: *const WeftPipeline,
    inputs: *const c_char,
    options: *const c_char,
    json: *mut *mut c_char,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, pipeline, inputs, options) = unsafe {
            let place = result("json", json, null_mut())?;
            let options = if options.is_null() { "null" } else { text("options", options)? };
            (place, given("pipeline", pipeline)?, text("inputs", inputs)?, options)
        };
        let parse =
            |name: &str, json: &str| json.parse::<Value>().map_err(|error: Error| error.at(format_args!("`{name}`")));
        let answer = pipeline.0.run_with(parse("inputs", inputs)?, &parse("options", options)?)?;
        *place = c_text(&answer.to_string()).into_raw();
        Ok(())
    })
}

/// Frees a pipeline. Its results stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_pipeline_free(pipeline: *mut WeftPipeline) {
    // SAFETY: the caller gives back a handle, once.
    unsafe { free(pipeline) }
}

/// Frees the result of `weft_pipeline_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_text_free(text: *mut c_char) {
    // SAFETY: the caller gives back, once and at its length, a text that `into_raw` made.
    drop((!text.is_null()).then(|| unsafe { CString::from_raw(text) }));
}

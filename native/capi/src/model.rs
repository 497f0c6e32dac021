//! Models, and what they declare.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use tensorweft::{DType, Error, Model, Port, Result, Session};

use crate::arguments::{c_text, copy_of, free, given, handle, list, result, text};
use crate::device::WeftDevice;
use crate::dtype::{WeftDType, to_number};
use crate::run_options::WeftRunOptions;
use crate::status::{WeftStatus, guarded};
use crate::tensor::WeftTensor;

/// A model, compiled for a device. It takes any batch size or sequence length that the model allows.
pub struct WeftModel {
    session: Session,
    inputs: Vec<WeftPort>,
    outputs: Vec<WeftPort>,
}

/// An input or an output as a model declares it. It belongs to the model, and is not freed.
pub struct WeftPort {
    name: CString,
    dtype: DType,
    shape: Option<Vec<i64>>,
    sequence: bool,
    optional: bool,
}

impl WeftModel {
    fn compile(model: &Model, device: &WeftDevice) -> Result<*mut Self> {
        let port = |port: &Port| WeftPort {
            name: c_text(port.name()),
            dtype: port.dtype(),
            sequence: port.is_sequence(),
            optional: port.is_optional(),
            shape: port.shape().map(|shape| shape.iter().map(|size| size.map_or(-1, |size| size as i64)).collect()),
        };
        let [inputs, outputs] = [model.inputs(), model.outputs()].map(|ports| ports.iter().map(port).collect());
        Ok(handle(Self { session: model.compile(&device.device)?, inputs, outputs }))
    }
}

/// Reads an ONNX, TFLite or Keras file, a frozen graph, or the folder of a SavedModel or a TF.js model, and compiles
/// it. `path` may also be a folder of safetensors, or hf:OWNER/REPO[@REVISION][/FILE] on the Hugging Face hub. The model
/// does not depend on its files afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_load(
    path: *const c_char,
    device: *const WeftDevice,
    model: *mut *mut WeftModel,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, path, device) =
            unsafe { (result("model", model, null_mut())?, text("path", path)?, given("device", device)?) };
        WeftModel::compile(&Model::load(path)?, device).map(|model| *place = model)
    })
}

/// The same for a model that is one file, of which `data` holds the content. It is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_from_bytes(
    data: *const c_void,
    bytes: usize,
    device: *const WeftDevice,
    model: *mut *mut WeftModel,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, data, device) = unsafe {
            (result("model", model, null_mut())?, list("data", data.cast(), bytes)?, given("device", device)?)
        };
        WeftModel::compile(&Model::from_bytes(copy_of(data)?)?, device).map(|model| *place = model)
    })
}

type Side = fn(&WeftModel) -> &[WeftPort];

unsafe fn count_of(side: Side, model: *const WeftModel, count: *mut usize) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, model) = unsafe { (result("count", count, 0)?, given("model", model)?) };
        *place = side(model).len();
        Ok(())
    })
}

unsafe fn port_of(side: Side, model: *const WeftModel, position: usize, port: *mut *const WeftPort) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, ports) = unsafe { (result("port", port, null())?, side(given("model", model)?)) };
        *place = ports.get(position).ok_or_else(|| {
            Error::invalid(format!("`position` is {position}, and there are {}", ports.len())).with_help("count from 0")
        })?;
        Ok(())
    })
}

/// How many inputs it declares.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_input_count(model: *const WeftModel, count: *mut usize) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { count_of(|model| &model.inputs, model, count) }
}

/// How many outputs it declares.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_output_count(model: *const WeftModel, count: *mut usize) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { count_of(|model| &model.outputs, model, count) }
}

/// The input at a position in the model's order, from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_input(
    model: *const WeftModel,
    position: usize,
    port: *mut *const WeftPort,
) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { port_of(|model| &model.inputs, model, position, port) }
}

/// The output at a position in the model's order, from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_output(
    model: *const WeftModel,
    position: usize,
    port: *mut *const WeftPort,
) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { port_of(|model| &model.outputs, model, position, port) }
}

/// The name by which a run takes or gives it. It lasts as long as the model, and so does the shape below.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_port_name(port: *const WeftPort, name: *mut *const c_char) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, port) = unsafe { (result("name", name, null())?, given("port", port)?) };
        *place = port.name.as_ptr();
        Ok(())
    })
}

/// The type of its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_port_dtype(port: *const WeftPort, dtype: *mut WeftDType) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, port) = unsafe { (result("dtype", dtype, 0)?, given("port", port)?) };
        to_number(port.dtype).map(|number| *place = number)
    })
}

/// The size of each of its `rank` axes, with -1 where it may vary. If even their number is open, the shape is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_port_shape(
    port: *const WeftPort,
    shape: *mut *const i64,
    rank: *mut usize,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (shape, rank, port) =
            unsafe { (result("shape", shape, null())?, result("rank", rank, 0)?, given("port", port)?) };
        if let Some(dims) = &port.shape {
            (*shape, *rank) = (dims.as_ptr(), dims.len());
        }
        Ok(())
    })
}

unsafe fn tell(port: *const WeftPort, answer: *mut bool, pick: fn(&WeftPort) -> bool) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, port) = unsafe { (result("answer", answer, false)?, given("port", port)?) };
        *place = pick(port);
        Ok(())
    })
}

/// Whether it is any number of such tensors, which a run takes or gives as "name[0]", "name[1]" and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_port_is_sequence(port: *const WeftPort, answer: *mut bool) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { tell(port, answer, |port| port.sequence) }
}

/// Whether a run may do without it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_port_is_optional(port: *const WeftPort, answer: *mut bool) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { tell(port, answer, |port| port.optional) }
}

/// Runs the model on named inputs, and fills `outputs` with new tensors for `output_names`, which the caller frees. The
/// elements of a sequence are named "name[0]", "name[1]" and so on, both ways.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_run(
    model: *const WeftModel,
    input_names: *const *const c_char,
    inputs: *const *mut WeftTensor,
    input_count: usize,
    output_names: *const *const c_char,
    outputs: *mut *mut WeftTensor,
    output_count: usize,
) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { weft_model_run_with(model, null(), input_names, inputs, input_count, output_names, outputs, output_count) }
}

/// The same with a time limit, or a way to cancel it. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_run_with(
    model: *const WeftModel,
    options: *const WeftRunOptions,
    input_names: *const *const c_char,
    inputs: *const *mut WeftTensor,
    input_count: usize,
    output_names: *const *const c_char,
    outputs: *mut *mut WeftTensor,
    output_count: usize,
) -> WeftStatus {
    let names = |what: &str, names, count| {
        // SAFETY: the caller vouches for this many names.
        let each = |(at, &name)| unsafe { text(&format!("{what}[{at}]"), name) };
        // SAFETY: as above.
        unsafe { list(what, names, count) }?.iter().enumerate().map(each).collect::<Result<Vec<&str>>>()
    };
    guarded(|| {
        let input = |(at, &input): (usize, &*mut WeftTensor)| {
            // SAFETY: the caller vouches for the handle.
            unsafe { given(&format!("inputs[{at}]"), input) }.map(|input| input.tensor.clone())
        };
        // The inputs are taken before any output is written, since a loop may give one array for both.
        // SAFETY: the caller vouches for this many handles.
        let inputs = unsafe { list("inputs", inputs, input_count) }
            .and_then(|inputs| inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>());
        let wanted = names("output_names", output_names, output_count);
        // SAFETY: the caller vouches for this many places. A null pointer is refused before any other is made from it.
        let place = |at| unsafe { result("outputs", outputs.wrapping_add(at), null_mut()) };
        let places = (0..output_count).map(place).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller vouches for the handle.
        let (model, wanted) = (unsafe { given("model", model) }?, wanted?);
        // SAFETY: as above, if it is not null.
        let options = unsafe { options.as_ref() }.map(|options| options.0.clone()).unwrap_or_default();
        let named = names("input_names", input_names, input_count)?.into_iter().zip(inputs?);
        let all = model.session.run_with(named, &options)?;
        let output = |name| {
            let found = all.get(name).ok_or_else(|| {
                let known: Vec<&str> = all.iter().map(|(name, _)| name).collect();
                Error::invalid(format!("the run gave no output named {name:?}")).with_help(format!("it gave {known:?}"))
            });
            WeftTensor::of(found?.clone())
        };
        let made = wanted.into_iter().map(output).collect::<Result<Vec<_>>>()?;
        places.into_iter().zip(made).for_each(|(place, tensor)| *place = handle(tensor));
        Ok(())
    })
}

/// Frees a model and its ports. Its outputs stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_model_free(model: *mut WeftModel) {
    // SAFETY: the caller vouches for the handle.
    unsafe { free(model) }
}

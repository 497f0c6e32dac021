/* Tensorweft's C library. cbindgen makes this file from native/capi/src; change it there.
 *
 * A function that can fail gives a WeftStatus, and its results through its last parameters. After a failure those are
 * null or 0, and weft_last_error() says why. Nothing unwinds into the caller.
 *
 * A null pointer is an error, but for the _free functions, which ignore it. Any other must be valid: a live handle of
 * its type, a text in UTF-8 with a NUL, or as many elements as are said. Handles may be freed in any order. Threads may
 * share one that is given as const, so several may run a model at once.
 */

#ifndef TENSORWEFT_H
#define TENSORWEFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Somewhere to compute: the CPU or a GPU.
typedef struct WeftDevice WeftDevice;

// How a device is opened, and what it must be. A requirement is never waived.
typedef struct WeftDeviceOptions WeftDeviceOptions;

// A model, compiled for a device. It takes any batch size or sequence length that the model allows.
typedef struct WeftModel WeftModel;

// A model with its tokenizer or processor, for one task. Its inputs, options and results are those of transformers'
// pipeline of the same name.
typedef struct WeftPipeline WeftPipeline;

// An input or an output as a model declares it. It belongs to the model, and is not freed.
typedef struct WeftPort WeftPort;

// What can end a run early. Both are checked at each iteration of a loop, and on the CPU before each kernel.
typedef struct WeftRunOptions WeftRunOptions;

// An array that never changes. A model's output stays on its device until it is read, and can be another run's input.
typedef struct WeftTensor WeftTensor;

// `WEFT_OK`, or the broad cause of a failure, which `weft_last_error` describes. Later versions may add causes.
typedef int32_t WeftStatus;

// The type of a tensor's elements, numbered as in ONNX. Later versions may add some.
typedef int32_t WeftDType;

#define WEFT_F32 1

#define WEFT_U8 2

#define WEFT_I8 3

#define WEFT_U16 4

#define WEFT_I16 5

#define WEFT_I32 6

#define WEFT_I64 7

// One byte each.
#define WEFT_BOOL 9

#define WEFT_F16 10

#define WEFT_F64 11

#define WEFT_U32 12

#define WEFT_U64 13

#define WEFT_BF16 16

#define WEFT_OK 0

// A file could not be read.
#define WEFT_IO 1

// A file is damaged, cut off or not of the expected format.
#define WEFT_INVALID_FILE 2

// A pointer is null, a buffer is short, or a name, shape, dtype or value does not fit.
#define WEFT_INVALID_INPUT 3

// The request is valid, but this version cannot carry it out.
#define WEFT_UNSUPPORTED 4

// The device that was asked for is absent, or was lost.
#define WEFT_DEVICE_UNAVAILABLE 5

// The device or the host cannot hold what the call needs.
#define WEFT_OUT_OF_MEMORY 6

// A fault in Tensorweft itself. The handles that the call was given can still be freed.
#define WEFT_CRASHED 7

// The run was cancelled.
#define WEFT_INTERRUPTED 8

// The run reached its time limit.
#define WEFT_TIMED_OUT 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *weft_version(void);

// Makes the default options.
WeftStatus weft_device_options_new(struct WeftDeviceOptions **options);

// The threads that work on the CPU. By default they are all that the machine and its scheduler allow.
WeftStatus weft_device_options_threads(struct WeftDeviceOptions *options, size_t threads);

// Whether f32 matmuls and convs may round their operands to TF32, on CUDA from compute capability 8.0.
WeftStatus weft_device_options_tf32(struct WeftDeviceOptions *options, bool tf32);

// Whether f32 matmuls and convs may round their operands to bf16, on a CPU that is faster so.
WeftStatus weft_device_options_bf16(struct WeftDeviceOptions *options, bool bf16);

// This process's number among those that share the node's GPUs. A name without a number then means the GPU at that
// place.
WeftStatus weft_device_options_local_rank(struct WeftDeviceOptions *options, size_t local_rank);

// Requires CUDA, with at least this compute capability.
WeftStatus weft_device_options_min_compute_capability(struct WeftDeviceOptions *options,
                                                      uint32_t major,
                                                      uint32_t minor);

// Requires a GPU with at least this much memory in all.
WeftStatus weft_device_options_min_memory(struct WeftDeviceOptions *options, uint64_t bytes);

// Frees options. Devices that were opened with them stay as they are.
void weft_device_options_free(struct WeftDeviceOptions *options);

// Opens "cpu", "gpu", "cuda[:N]", "rocm[:N]" or "wgpu[:N]"; another is never used in its place. "auto" is what
// WEFT_DEVICE names, or else the best hardware GPU, or else the CPU. `options` may be null.
WeftStatus weft_device_open(const char *name, const struct WeftDeviceOptions *options, struct WeftDevice **device);

// Which device this is, such as "cuda:0". Here and below, the text lasts as long as the handle.
WeftStatus weft_device_id(const struct WeftDevice *device, const char **text);

// What the hardware or its driver calls itself.
WeftStatus weft_device_name(const struct WeftDevice *device, const char **text);

// Why this device was chosen, and why any better one was passed over. It is for people.
WeftStatus weft_device_reason(const struct WeftDevice *device, const char **text);

// Frees the handle. The device stays open while a model or a tensor is on it.
void weft_device_free(struct WeftDevice *device);

// Reads an ONNX, TFLite or Keras file, a frozen graph, or the folder of a SavedModel or a TF.js model, and compiles
// it. `path` may also be a folder of safetensors, or hf:OWNER/REPO[@REVISION][/FILE] on the Hugging Face hub. The model
// does not depend on its files afterwards.
WeftStatus weft_model_load(const char *path, const struct WeftDevice *device, struct WeftModel **model);

// The same for a model that is one file, of which `data` holds the content. It is copied.
WeftStatus weft_model_from_bytes(const void *data,
                                 size_t bytes,
                                 const struct WeftDevice *device,
                                 struct WeftModel **model);

// How many inputs it declares.
WeftStatus weft_model_input_count(const struct WeftModel *model, size_t *count);

// How many outputs it declares.
WeftStatus weft_model_output_count(const struct WeftModel *model, size_t *count);

// The input at a position in the model's order, from 0.
WeftStatus weft_model_input(const struct WeftModel *model, size_t position, const struct WeftPort **port);

// The output at a position in the model's order, from 0.
WeftStatus weft_model_output(const struct WeftModel *model, size_t position, const struct WeftPort **port);

// The name by which a run takes or gives it. It lasts as long as the model, and so does the shape below.
WeftStatus weft_port_name(const struct WeftPort *port, const char **name);

// The type of its elements.
WeftStatus weft_port_dtype(const struct WeftPort *port, WeftDType *dtype);

// The size of each of its `rank` axes, with -1 where it may vary. If even their number is open, the shape is null.
WeftStatus weft_port_shape(const struct WeftPort *port, const int64_t **shape, size_t *rank);

// Whether it is any number of such tensors, which a run takes or gives as "name[0]", "name[1]" and so on.
WeftStatus weft_port_is_sequence(const struct WeftPort *port, bool *answer);

// Whether a run may do without it.
WeftStatus weft_port_is_optional(const struct WeftPort *port, bool *answer);

// Runs the model on named inputs, and fills `outputs` with new tensors for `output_names`, which the caller frees. The
// elements of a sequence are named "name[0]", "name[1]" and so on, both ways.
WeftStatus weft_model_run(const struct WeftModel *model,
                          const char *const *input_names,
                          struct WeftTensor *const *inputs,
                          size_t input_count,
                          const char *const *output_names,
                          struct WeftTensor **outputs,
                          size_t output_count);

// The same with a time limit, or a way to cancel it. `options` may be null.
WeftStatus weft_model_run_with(const struct WeftModel *model,
                               const struct WeftRunOptions *options,
                               const char *const *input_names,
                               struct WeftTensor *const *inputs,
                               size_t input_count,
                               const char *const *output_names,
                               struct WeftTensor **outputs,
                               size_t output_count);

// Frees a model and its ports. Its outputs stay valid.
void weft_model_free(struct WeftModel *model);

// `task` is a name such as "text-classification". `model` is a folder, a model's file, or OWNER/REPO on the Hugging
// Face hub.
WeftStatus weft_pipeline_load(const char *task,
                              const char *model,
                              const struct WeftDevice *device,
                              struct WeftPipeline **pipeline);

// `inputs` is JSON: one input, such as a text or the path of a picture or a recording, or a list of them. `options` is
// a JSON object, or null. The result is JSON, for `weft_text_free`.
WeftStatus weft_pipeline_run(const struct WeftPipeline *pipeline, const char *inputs, const char *options, char **json);

// Frees a pipeline. Its results stay valid.
void weft_pipeline_free(struct WeftPipeline *pipeline);

// Frees the result of `weft_pipeline_run`.
void weft_text_free(char *text);

// Makes options under which a run goes on to its end.
WeftStatus weft_run_options_new(struct WeftRunOptions **options);

// A run that has taken this long ends with `WEFT_TIMED_OUT`.
WeftStatus weft_run_options_timeout(struct WeftRunOptions *options, double seconds);

// A run ends with `WEFT_INTERRUPTED` once `cancelled(context)` gives true. It is called often, on the thread of the
// run, so it should only read a flag.
WeftStatus weft_run_options_cancel_if(struct WeftRunOptions *options, bool (*cancelled)(void *context), void *context);

// Frees options, which no run may still be using.
void weft_run_options_free(struct WeftRunOptions *options);

// The cause and the remedy of this thread's latest failure, or "". It lasts until this thread's next failure.
const char *weft_last_error(void);

// Makes a tensor of a copy of `data`, which is in row-major order. `bytes` must be exactly what the shape holds.
WeftStatus weft_tensor_new(WeftDType dtype,
                           const int64_t *shape,
                           size_t rank,
                           const void *data,
                           size_t bytes,
                           struct WeftTensor **tensor);

// The type of its elements.
WeftStatus weft_tensor_dtype(const struct WeftTensor *tensor, WeftDType *dtype);

// The size of each of its `rank` axes. They last as long as the handle.
WeftStatus weft_tensor_shape(const struct WeftTensor *tensor, const int64_t **shape, size_t *rank);

// The room that `weft_tensor_read` needs.
WeftStatus weft_tensor_bytes(const struct WeftTensor *tensor, size_t *bytes);

// Waits for the elements and copies them to `buffer`, in row-major order. Nothing is written if `dtype` is not the
// tensor's, or if `bytes` are too few.
WeftStatus weft_tensor_read(const struct WeftTensor *tensor, WeftDType dtype, void *buffer, size_t bytes);

// Frees a tensor.
void weft_tensor_free(struct WeftTensor *tensor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENSORWEFT_H */

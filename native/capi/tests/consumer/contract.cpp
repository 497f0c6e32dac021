// What the header promises, from C++, above all of bad input. The model is y = x + x, of f32[n, 2].

#include <tensorweft.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(condition)                                                                               \
  if (!(condition)) {                                                                                   \
    std::fprintf(stderr, "line %d: not %s; last error: %s\n", __LINE__, #condition, weft_last_error()); \
    std::exit(1);                                                                                       \
  }
#define WORKS(call) EXPECT((call) == WEFT_OK)
#define FAILS(call, status, words) EXPECT((call) == status && std::string(weft_last_error()).find(words) != std::string::npos)
#define REFUSED(call, words) FAILS(call, WEFT_INVALID_INPUT, words)

static const char *X = "x", *Y = "y";
static const int64_t SHAPE[] = {2, 2};
static const float VALUES[] = {1, 2, 3, 4};

static WeftDevice *devices() {
  WeftDeviceOptions *options;
  WeftDevice *cpu, *other;
  const char *text;
  WORKS(weft_device_options_new(&options));
  WORKS(weft_device_options_threads(options, 0));
  REFUSED(weft_device_open("cpu", options, &cpu), "0 threads");
  WORKS(weft_device_options_threads(options, 2));
  WORKS(weft_device_open("cpu", options, &cpu));
  WORKS(weft_device_id(cpu, &text));
  EXPECT(std::string(text) == "cpu");
  other = cpu;
  WORKS(weft_device_options_min_memory(options, 1));
  FAILS(weft_device_open("cpu", options, &other), WEFT_DEVICE_UNAVAILABLE, "not a hardware GPU");
  EXPECT(other == nullptr);
  WORKS(weft_device_options_min_compute_capability(options, 8, 0));
  FAILS(weft_device_open("cpu", options, &other), WEFT_DEVICE_UNAVAILABLE, "not a CUDA GPU");
  weft_device_options_free(options);
  REFUSED(weft_device_open("tpu", nullptr, &other), "help: a device is");
  REFUSED(weft_device_open("\xff", nullptr, &other), "UTF-8");
  REFUSED(weft_device_open(nullptr, nullptr, &other), "`name` is null");
  REFUSED(weft_device_open("cpu", nullptr, nullptr), "`device` is null");
  REFUSED(weft_device_name(nullptr, &text), "`device` is null");
  REFUSED(weft_device_options_tf32(nullptr, true), "`options` is null");
  return cpu;
}

static WeftTensor *tensors() {
  WeftTensor *tensor;
  const int64_t negative[] = {-1, 2}, huge[] = {INT64_MAX, INT64_MAX}, empty[] = {0, 2};
  REFUSED(weft_tensor_new(WEFT_F32, SHAPE, 2, VALUES, 15, &tensor), "takes 16 bytes, and `data` has 15");
  REFUSED(weft_tensor_new(WEFT_F32, SHAPE, 2, nullptr, 16, &tensor), "`data` is null");
  REFUSED(weft_tensor_new(WEFT_F32, nullptr, 2, VALUES, 16, &tensor), "`shape` is null");
  REFUSED(weft_tensor_new(WEFT_F32, SHAPE, SIZE_MAX, VALUES, 16, &tensor), "real length");
  REFUSED(weft_tensor_new(WEFT_F32, negative, 2, VALUES, 16, &tensor), "[-1, 2]");
  REFUSED(weft_tensor_new(99, SHAPE, 2, VALUES, 16, &tensor), "99 is not a dtype");
  EXPECT(weft_tensor_new(WEFT_F32, huge, 2, VALUES, 16, &tensor) != WEFT_CRASHED && tensor == nullptr);
  WORKS(weft_tensor_new(WEFT_F32, empty, 2, nullptr, 0, &tensor));
  WORKS(weft_tensor_read(tensor, WEFT_F32, nullptr, 0));
  weft_tensor_free(tensor);

  std::vector<float> room(4, -1);
  WORKS(weft_tensor_new(WEFT_F32, SHAPE, 2, VALUES, 16, &tensor));
  REFUSED(weft_tensor_read(tensor, WEFT_F32, room.data(), 15), "takes 16 bytes, and `buffer` has 15");
  REFUSED(weft_tensor_read(tensor, WEFT_I32, room.data(), 16), "f32 cannot be read as i32");
  REFUSED(weft_tensor_read(tensor, WEFT_F32, nullptr, 16), "`buffer` is null");
  REFUSED(weft_tensor_read(nullptr, WEFT_F32, room.data(), 16), "`tensor` is null");
  EXPECT(room == std::vector<float>(4, -1));
  return tensor;
}

static WeftModel *models(const char *path, WeftDevice *device) {
  WeftModel *model;
  std::ifstream file(path, std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  FAILS(weft_model_load("absent.onnx", device, &model), WEFT_IO, "absent.onnx");
  FAILS(weft_model_from_bytes(bytes.data(), bytes.size() / 2, device, &model), WEFT_INVALID_FILE, "help: ");
  REFUSED(weft_model_load(path, nullptr, &model), "`device` is null");
  WORKS(weft_model_from_bytes(bytes.data(), bytes.size(), device, &model));

  const WeftPort *port;
  const char *name;
  const int64_t *shape;
  size_t inputs, outputs, rank;
  WeftDType dtype;
  WORKS(weft_model_input_count(model, &inputs));
  WORKS(weft_model_output_count(model, &outputs));
  REFUSED(weft_model_input(model, 1, &port), "there are 1");
  WORKS(weft_model_output(model, 0, &port));
  WORKS(weft_port_name(port, &name));
  WORKS(weft_port_dtype(port, &dtype));
  WORKS(weft_port_shape(port, &shape, &rank));
  EXPECT(inputs == 1 && outputs == 1 && std::string(name) == Y && dtype == WEFT_F32);
  bool is_sequence = true, is_optional = true;
  WORKS(weft_port_is_sequence(port, &is_sequence));
  WORKS(weft_port_is_optional(port, &is_optional));
  EXPECT(!is_sequence && !is_optional);
  EXPECT(rank == 2 && shape[0] == -1 && shape[1] == 2);
  return model;
}

static void bad_runs(WeftModel *model, WeftTensor *x) {
  WeftTensor *y = x, *integers, *none = nullptr;
  REFUSED(weft_model_run(nullptr, &X, &x, 1, &Y, &y, 1), "`model` is null");
  EXPECT(y == nullptr);
  REFUSED(weft_model_run(model, &X, &none, 1, &Y, &y, 1), "`inputs[0]` is null");
  REFUSED(weft_model_run(model, nullptr, &x, 1, &Y, &y, 1), "`input_names` is null");
  REFUSED(weft_model_run(model, &X, &x, 1, &Y, nullptr, 1), "`outputs` is null");
  REFUSED(weft_model_run(model, nullptr, nullptr, 0, &Y, &y, 1), "also needs input \"x\"");
  REFUSED(weft_model_run(model, &X, &x, 1, &X, &y, 1), "no output named \"x\"");
  WORKS(weft_tensor_new(WEFT_I32, SHAPE, 2, VALUES, 16, &integers));
  REFUSED(weft_model_run(model, &X, &integers, 1, &Y, &y, 1), "has dtype i32");
  weft_tensor_free(integers);
}

static void ended_runs(WeftModel *model, WeftTensor *x) {
  WeftRunOptions *options;
  WeftTensor *y;
  bool cancelled = false;
  WORKS(weft_run_options_new(&options));
  REFUSED(weft_run_options_timeout(options, -1), "`seconds` is -1");
  REFUSED(weft_run_options_cancel_if(options, nullptr, nullptr), "`cancelled` is null");
  WORKS(weft_run_options_cancel_if(options, [](void *flag) { return *static_cast<bool *>(flag); }, &cancelled));
  WORKS(weft_model_run_with(model, options, &X, &x, 1, &Y, &y, 1));
  weft_tensor_free(y);
  cancelled = true;
  FAILS(weft_model_run_with(model, options, &X, &x, 1, &Y, &y, 1), WEFT_INTERRUPTED, "cancelled");
  cancelled = false;
  WORKS(weft_run_options_timeout(options, 0));
  FAILS(weft_model_run_with(model, options, &X, &x, 1, &Y, &y, 1), WEFT_TIMED_OUT, "time limit");
  weft_run_options_free(options);
}

// An output is the next run's input.
static void quadruple(const WeftModel *model, WeftTensor *x) {
  WeftTensor *twice, *result;
  std::vector<float> found(4);
  WORKS(weft_model_run(model, &X, &x, 1, &Y, &twice, 1));
  WORKS(weft_model_run(model, &X, &twice, 1, &Y, &result, 1));
  weft_tensor_free(twice);
  WORKS(weft_tensor_read(result, WEFT_F32, found.data(), 16));
  weft_tensor_free(result);
  EXPECT((found == std::vector<float>{4, 8, 12, 16}) && std::string(weft_last_error()).empty());
}

int main(int, char **argv) {
  WeftDevice *device = devices();
  WeftTensor *x = tensors();
  WeftModel *model = models(argv[1], device);
  weft_device_free(device);
  bad_runs(model, x);
  ended_runs(model, x);
  std::thread first(quadruple, model, x), second(quadruple, model, x);
  first.join();
  second.join();
  weft_model_free(model);
  weft_tensor_free(x);
  weft_model_free(nullptr);
  weft_tensor_free(nullptr);
  weft_device_free(nullptr);
  std::puts("kept");
}

// Times calls of a model from C, as interfaces.py asks: calls MODEL THREADS LENGTH STEP CALLS.
// It prints the nanoseconds of each call, and then the sum of the last output.

#define _POSIX_C_SOURCE 199309L

#include <stdio.h>
#include <stdlib.h>
#include <tensorweft.h>
#include <time.h>

static void check(WeftStatus status) {
    if (status != WEFT_OK) {
        fprintf(stderr, "error: %s\n", weft_last_error());
        exit(1);
    }
}

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void call(const WeftModel *model, const float *x, float *y, int64_t length) {
    const char *input_name = "x";
    const char *output_name = "y";
    size_t bytes = (size_t)length * sizeof(float);
    WeftTensor *input;
    WeftTensor *output;
    check(weft_tensor_new(WEFT_F32, &length, 1, x, bytes, &input));
    check(weft_model_run(model, &input_name, &input, 1, &output_name, &output, 1));
    check(weft_tensor_read(output, WEFT_F32, y, bytes));
    weft_tensor_free(input);
    weft_tensor_free(output);
}

int main(int count, char **args) {
    if (count != 6) return 2;
    int64_t first = atoll(args[3]);
    int64_t step = atoll(args[4]);
    int64_t calls = atoll(args[5]);
    int64_t longest = first + step * (calls - 1);

    WeftDeviceOptions *options;
    WeftDevice *device;
    WeftModel *model;
    check(weft_device_options_new(&options));
    check(weft_device_options_threads(options, (size_t)atoll(args[2])));
    check(weft_device_open("cpu", options, &device));
    check(weft_model_load(args[1], device, &model));

    float *x = calloc((size_t)longest, sizeof(float));
    float *y = calloc((size_t)longest, sizeof(float));
    if (!x || !y) return 1;
    for (int64_t at = 0; at < longest; at++) x[at] = (float)(at % 3 - 1);
    for (int64_t number = 0; number < calls; number++) {
        long long start = nanoseconds();
        call(model, x, y, first + step * number);
        printf("%lld\n", nanoseconds() - start);
    }
    long long sum = 0;
    for (int64_t at = 0; at < longest; at++) sum += (long long)y[at];
    printf("%lld\n", sum);
    return 0;
}

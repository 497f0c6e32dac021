/* Forks while another thread meets new shapes. Each child must run the model, which copies x[n, 8] to y. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <tensorweft.h>
#include <unistd.h>

enum { WIDTH = 8, MAX_ROWS = 200, FORKS = 30 };

static WeftModel *model;

static int is_right(int64_t rows) {
  float values[MAX_ROWS * WIDTH] = {3};
  const int64_t shape[] = {rows, WIDTH};
  const size_t bytes = rows * WIDTH * sizeof(float);
  const char *input_name = "x", *output_name = "y";
  WeftTensor *input = NULL, *output = NULL;
  int failed = weft_tensor_new(WEFT_F32, shape, 2, values, bytes, &input);
  values[0] = 0;
  failed = failed || weft_model_run(model, &input_name, &input, 1, &output_name, &output, 1) ||
           weft_tensor_read(output, WEFT_F32, values, bytes);
  weft_tensor_free(input);
  weft_tensor_free(output);
  return !failed && values[0] == 3;
}

static void *meet_new_shapes(void *unused) {
  for (int64_t rows = 1;; rows = rows % (MAX_ROWS - 1) + 1) is_right(rows);
  return unused;
}

int main(int argc, char **argv) {
  WeftDevice *device;
  pthread_t thread;
  if (argc != 2 || weft_device_open("cpu", NULL, &device) || weft_model_load(argv[1], device, &model)) return 2;
  if (pthread_create(&thread, NULL, meet_new_shapes, NULL)) return 2;
  for (int number = 0; number < FORKS; number++) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(!is_right(MAX_ROWS));
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (status) {
      fprintf(stderr, "child %d ended with %d\n", number, status);
      _exit(1);
    }
  }
  _exit(0);
}

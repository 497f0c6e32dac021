/* Prints a pipeline's result. The inputs, the options and the result are JSON.
 *
 *   cc answer.c $(pkg-config --cflags --libs tensorweft) -o answer
 *   ./answer image-classification microsoft/resnet-50 '"cat.png"' '{"top_k": 2}'
 */

#include <stdio.h>
#include <tensorweft.h>

int main(int argc, char **argv) {
  if (argc < 4 || argc > 5) {
    fprintf(stderr, "usage: answer TASK MODEL INPUTS [OPTIONS]\n");
    return 2;
  }
  WeftDevice *device = NULL;
  WeftPipeline *pipeline = NULL;
  char *result = NULL;
  const int failed = weft_device_open("auto", NULL, &device) ||
                     weft_pipeline_load(argv[1], argv[2], device, &pipeline) ||
                     weft_pipeline_run(pipeline, argv[3], argc == 5 ? argv[4] : NULL, &result);
  if (failed) {
    fprintf(stderr, "error: %s\n", weft_last_error());
  } else {
    puts(result);
  }

  weft_text_free(result);
  weft_pipeline_free(pipeline);
  weft_device_free(device);
  return failed;
}

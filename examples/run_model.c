/* Runs a model of one float32 input and one float32 output on the numbers 0, 1, 2 and so on, and
 * prints the result. Dynamic sizes are set to 2, and options follow the file as pairs:
 *
 *   run_model model.pt2 precision fp16 shaders folder
 */
#include <pumice/pumice.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_RANK 8

static void quit(const char* message, int status) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(status);
}

static void check(pumice_status status) {
  if (status != PUMICE_OK) quit(pumice_last_error(), status == PUMICE_DEVICE_ERROR ? 3 : 2);
}

static pumice_model* load(const char* path, char** pairs) {
  pumice_options* options;
  check(pumice_options_create(&options));
  for (; *pairs != NULL; pairs += 2) check(pumice_options_set(options, pairs[0], pairs[1]));
  pumice_model* model;
  check(pumice_model_load(path, options, &model));
  pumice_options_free(options);
  return model;
}

static pumice_tensor* make_input(const pumice_model* model) {
  pumice_info info;
  check(pumice_model_input(model, 0, &info));
  if (info.rank > MAX_RANK) quit("the input has too many dimensions", 2);
  int64_t shape[MAX_RANK];
  size_t count = 1;
  for (size_t i = 0; i < info.rank; ++i) {
    shape[i] = info.shape[i] < 0 ? 2 : info.shape[i];
    count *= (size_t)shape[i];
  }

  float* values = malloc(count * sizeof(float));
  if (values == NULL && count > 0) quit("out of memory", 3);
  for (size_t i = 0; i < count; ++i) values[i] = (float)i;
  pumice_tensor* input;
  check(pumice_tensor_create(PUMICE_FLOAT32, info.rank, shape, values, &input));
  free(values);
  return input;
}

static void print(const pumice_tensor* tensor) {
  pumice_info info;
  check(pumice_tensor_info(tensor, &info));
  if (info.dtype != PUMICE_FLOAT32) quit("the output is not float32", 2);
  const void* data;
  size_t bytes;
  check(pumice_tensor_data(tensor, &data, &bytes));
  for (size_t i = 0; i < bytes / sizeof(float); ++i) printf("%.9g\n", ((const float*)data)[i]);
}

int main(int argc, char** argv) {
  if (argc % 2 != 0) quit("usage: run_model MODEL [OPTION VALUE]...", 2);
  pumice_model* model = load(argv[1], argv + 2);
  pumice_tensor* input = make_input(model);
  pumice_tensor* output;
  check(pumice_model_run(model, &input, 1, &output, 1));
  print(output);
  pumice_tensor_free(output);
  pumice_tensor_free(input);
  pumice_model_free(model);
  return 0;
}

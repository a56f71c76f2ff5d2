/* A C program of release 0.1.0. It calls every function, and pins every value and layout.
 * It takes the paths of total.pt2, whose answers are in answers.npz too, and of custom.pt2. */
#include <pumice/pumice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                \
  do {                                                                                  \
    if (!(condition)) {                                                                 \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, pumice_last_error()); \
      exit(1);                                                                          \
    }                                                                                   \
  } while (0)
#define OK(call) CHECK((call) == PUMICE_OK)

/* The library must leave alone whatever follows the caller's struct. */
typedef struct {
  pumice_info info;
  unsigned char after[64];
} fenced_info;

static fenced_info fenced;

static pumice_info* blank_info(void) {
  memset(&fenced, 0x5a, sizeof fenced);
  return &fenced.info;
}

static int info_is(const char* name, pumice_dtype dtype, size_t rank) {
  for (size_t i = 0; i < sizeof fenced.after; ++i) CHECK(fenced.after[i] == 0x5a);
  return strcmp(fenced.info.name, name) == 0 && fenced.info.dtype == dtype &&
         fenced.info.rank == rank;
}

static int holds(const pumice_tensor* tensor, const void* expected, size_t size) {
  const void* data = NULL;
  size_t bytes = 0;
  OK(pumice_tensor_data(tensor, &data, &bytes));
  return bytes == size && memcmp(data, expected, size) == 0;
}

static void check_values_and_layouts(void) {
  const pumice_status statuses[] = {
      PUMICE_OK,          PUMICE_FORMAT_ERROR, PUMICE_UNSUPPORTED_ERROR,
      PUMICE_INPUT_ERROR, PUMICE_DEVICE_ERROR, PUMICE_OTHER_ERROR};
  for (int i = 0; i < 6; ++i) CHECK((int)statuses[i] == i);
  CHECK(sizeof(pumice_status) == sizeof(int) && sizeof(pumice_dtype) == sizeof(int));
  CHECK(offsetof(pumice_info, name) == 0 && offsetof(pumice_info, dtype) == sizeof(void*));
  CHECK(offsetof(pumice_info, rank) == 2 * sizeof(void*));
  CHECK(offsetof(pumice_info, shape) == 3 * sizeof(void*));
  CHECK(sizeof(pumice_info) == 4 * sizeof(void*));
}

static void check_dtypes(void) {
  const pumice_dtype dtypes[] = {PUMICE_FLOAT32, PUMICE_FLOAT16, PUMICE_BFLOAT16, PUMICE_FLOAT64,
                                 PUMICE_INT64,   PUMICE_INT32,   PUMICE_INT16,    PUMICE_INT8,
                                 PUMICE_UINT8,   PUMICE_BOOL};
  const size_t sizes[] = {4, 2, 2, 8, 8, 4, 2, 1, 1, 1};
  const int64_t shape[] = {3};
  const char zeros[24] = {0};
  for (int i = 0; i < 10; ++i) {
    pumice_tensor* tensor = NULL;
    CHECK((int)dtypes[i] == i);
    OK(pumice_tensor_create(dtypes[i], 1, shape, NULL, &tensor));
    OK(pumice_tensor_info(tensor, blank_info()));
    CHECK(info_is("", dtypes[i], 1) && fenced.info.shape[0] == 3);
    CHECK(holds(tensor, zeros, 3 * sizes[i]));
    pumice_tensor_free(tensor);
  }
}

static void check_ports(const pumice_model* model) {
  const char* json = NULL;
  CHECK(pumice_model_input_count(model) == 2 && pumice_model_output_count(model) == 2);
  OK(pumice_model_input(model, 0, blank_info()));
  CHECK(info_is("x", PUMICE_FLOAT32, 2) && fenced.info.shape[0] == -1 && fenced.info.shape[1] == 2);
  OK(pumice_model_output(model, 1, blank_info()));
  CHECK(info_is("output_1", PUMICE_INT64, 0));
  CHECK(pumice_model_input(model, 2, blank_info()) == PUMICE_INPUT_ERROR);
  OK(pumice_model_describe(model, &json));
  CHECK(strstr(json, "\"kernels\"") != NULL);
}

static void check_calls(const pumice_model* model) {
  const float rows[] = {0, 1, 2, 3, 4, 5};
  const float first[] = {16, 31, 20, 35, 24, 39};
  const float second[] = {22, 40, 26, 44, 30, 48};
  const int64_t shape[] = {3, 2}, step = 2, count = 5;
  pumice_tensor *inputs[2], *outputs[2], *host = NULL, *result = NULL;
  const void* data = NULL;
  OK(pumice_tensor_borrow(PUMICE_FLOAT32, 2, shape, rows, &host));
  OK(pumice_tensor_data(host, &data, NULL));
  CHECK(data == rows);
  OK(pumice_tensor_create(PUMICE_INT64, 0, NULL, &step, &inputs[1]));

  inputs[0] = host;
  CHECK(pumice_model_run(model, inputs, 1, outputs, 2) == PUMICE_INPUT_ERROR);
  CHECK(outputs[0] == NULL && outputs[1] == NULL);
  for (int call = 0; call < 2; ++call) {
    OK(pumice_model_run(model, inputs, 2, outputs, 2));
    CHECK(holds(outputs[0], call == 0 ? first : second, sizeof first));
    CHECK(holds(outputs[1], &count, sizeof count));
    pumice_tensor_free(outputs[0]);
    pumice_tensor_free(outputs[1]);
  }

  OK(pumice_model_reset(model));
  OK(pumice_tensor_to_device(host, model, &inputs[0]));
  OK(pumice_model_run(model, inputs, 2, outputs, 2));
  CHECK(pumice_tensor_data(outputs[0], &data, NULL) == PUMICE_INPUT_ERROR);
  OK(pumice_tensor_to_host(outputs[0], &result));
  CHECK(holds(result, first, sizeof first));
  for (int i = 0; i < 2; ++i) {
    pumice_tensor_free(inputs[i]);
    pumice_tensor_free(outputs[i]);
  }
  pumice_tensor_free(result);
  pumice_tensor_free(host);
}

int main(int argc, char** argv) {
  pumice_options* options = NULL;
  pumice_model* model = NULL;
  CHECK(argc == 3 && strlen(pumice_version()) >= 5 && strlen(pumice_last_error()) == 0);
  check_values_and_layouts();
  check_dtypes();

  CHECK(pumice_model_load("missing.pt2", NULL, &model) == PUMICE_FORMAT_ERROR);
  CHECK(model == NULL && strstr(pumice_last_error(), "missing.pt2") != NULL);
  CHECK(pumice_model_load(argv[2], NULL, &model) == PUMICE_UNSUPPORTED_ERROR);
  CHECK(pumice_model_input_count(NULL) == 0 && pumice_model_output_count(NULL) == 0);

  OK(pumice_options_create(&options));
  OK(pumice_options_set(options, "precision", "fp16"));
  OK(pumice_options_set(options, "tier", "matrix2"));
  OK(pumice_options_set(options, "fuse", "off"));
  CHECK(pumice_options_set(options, "precision", "fp3") == PUMICE_INPUT_ERROR);
  OK(pumice_model_load(argv[1], options, &model));
  pumice_options_free(options);
  check_ports(model);
  check_calls(model);
  pumice_model_free(model);

  pumice_options_free(NULL);
  pumice_tensor_free(NULL);
  pumice_model_free(NULL);
  return 0;
}

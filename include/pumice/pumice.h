/* Pumice's C API, for C and for languages that call it: Java, Rust, Swift, C#.
 *
 * A function that can fail returns a status, and then pumice_last_error() says why. It sets the
 * handles that it would have returned to NULL. Each handle is the caller's to free, in any order,
 * and freeing NULL does nothing. Text is UTF-8. Any thread may use a model or a tensor.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "pumice/api.hpp"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pumice_status {
  PUMICE_OK = 0,
  /** A file is missing, damaged or of another kind. */
  PUMICE_FORMAT_ERROR = 1,
  /** The model is valid but needs something that Pumice, or this device, lacks. */
  PUMICE_UNSUPPORTED_ERROR = 2,
  /** An input, an option or another argument is not one that the function takes. */
  PUMICE_INPUT_ERROR = 3,
  /** There is no usable Vulkan device, or it failed. */
  PUMICE_DEVICE_ERROR = 4,
  /** Anything else, such as a lack of host memory. */
  PUMICE_OTHER_ERROR = 5,
  /** The program asked for the work to stop. */
  PUMICE_CANCELLED = 6
} pumice_status;

typedef enum pumice_dtype {
  PUMICE_FLOAT32 = 0,
  PUMICE_FLOAT16 = 1,
  PUMICE_BFLOAT16 = 2,
  PUMICE_FLOAT64 = 3,
  PUMICE_INT64 = 4,
  PUMICE_INT32 = 5,
  PUMICE_INT16 = 6,
  PUMICE_INT8 = 7,
  PUMICE_UINT8 = 8,
  /** One byte, 0 or 1. */
  PUMICE_BOOL = 9,
  /** Two floats or two doubles: the real part, then the imaginary one. */
  PUMICE_COMPLEX64 = 10,
  PUMICE_COMPLEX128 = 11
} pumice_dtype;

typedef struct pumice_options pumice_options;
typedef struct pumice_model pumice_model;
/** The methods of one file: models that share their weights and their state. */
typedef struct pumice_methods pumice_methods;
/** A dense row-major array, in host memory or resident on a device. */
typedef struct pumice_tensor pumice_tensor;
/** A call that has been started, and may still be in flight. */
typedef struct pumice_call pumice_call;

/** Describes a tensor, or a model's input, output or buffer. It is valid until that is freed. */
typedef struct pumice_info {
  /** Empty for a tensor. */
  const char* name;
  pumice_dtype dtype;
  size_t rank;
  /** A model's dynamic sizes are -1. */
  const int64_t* shape;
} pumice_info;

/** Describes a Vulkan device. Its text is valid for good, or until an adopted device is freed. */
typedef struct pumice_device_info {
  /** As text, the value of the option "device" that picks it. */
  int index;
  const char* name;
  /** "discrete", "integrated", "other" or "software". */
  const char* kind;
  const char* driver;
  const char* vulkan_version;
  int64_t memory_bytes;
  /** The highest that it offers, as the option "tier" names it. */
  const char* tier;
} pumice_device_info;

/** It runs on whichever thread is using the device, and must not call Pumice. */
typedef void (*pumice_warning_callback)(const char* message, void* user);
/** It runs on the loading thread. A stage may come several times. Zero cancels the load. */
typedef int (*pumice_progress_callback)(const char* stage, int64_t done, int64_t total, void* user);

/** As in "0.1.0". */
PUMICE_API const char* pumice_version(void);
/** The message of this thread's last failure, valid until its next. Empty before the first. */
PUMICE_API const char* pumice_last_error(void);

/** Fails, saying what to install, if there is no usable device. */
PUMICE_API pumice_status pumice_device_count(size_t* count);
PUMICE_API pumice_status pumice_device_describe(size_t index, pumice_device_info* info);

PUMICE_API pumice_status pumice_options_create(pumice_options** options);
/** By the names and values of the command line, as in "precision" and "fp16". */
PUMICE_API pumice_status pumice_options_set(pumice_options* options, const char* name,
                                            const char* value);
/** For the warnings of a load and of its model's calls, which are otherwise dropped. `user` must
 *  last until the model is freed and its calls are done. NULL removes either callback. */
PUMICE_API pumice_status pumice_options_on_warning(pumice_options* options,
                                                   pumice_warning_callback callback, void* user);
PUMICE_API pumice_status pumice_options_on_progress(pumice_options* options,
                                                    pumice_progress_callback callback, void* user);
PUMICE_API void pumice_options_free(pumice_options* options);

/** Copies the elements at `data`, or holds zeros if that is NULL. */
PUMICE_API pumice_status pumice_tensor_create(pumice_dtype dtype, size_t rank, const int64_t* shape,
                                              const void* data, pumice_tensor** tensor);
/** Copies nothing. The memory is never written, and must last while the tensor is used. */
PUMICE_API pumice_status pumice_tensor_borrow(pumice_dtype dtype, size_t rank, const int64_t* shape,
                                              const void* data, pumice_tensor** tensor);
/** The same for memory that may be written, as an output of pumice_model_submit is. */
PUMICE_API pumice_status pumice_tensor_wrap(pumice_dtype dtype, size_t rank, const int64_t* shape,
                                            void* data, pumice_tensor** tensor);
PUMICE_API pumice_status pumice_tensor_info(const pumice_tensor* tensor, pumice_info* info);
/** The elements of a host tensor and, unless `bytes` is NULL, their size. */
PUMICE_API pumice_status pumice_tensor_data(const pumice_tensor* tensor, const void** data,
                                            size_t* bytes);
/** A resident copy on the model's device. If it is there already, the two share their elements. */
PUMICE_API pumice_status pumice_tensor_to_device(const pumice_tensor* tensor,
                                                 const pumice_model* model, pumice_tensor** copy);
/** A host copy. If it is on the host already, the two share their elements. */
PUMICE_API pumice_status pumice_tensor_to_host(const pumice_tensor* tensor, pumice_tensor** copy);
PUMICE_API void pumice_tensor_free(pumice_tensor* tensor);

/** Reads a .pt2 or .pte file and makes it ready to run. `options` may be NULL. */
PUMICE_API pumice_status pumice_model_load(const char* path, const pumice_options* options,
                                           pumice_model** model);
/** The same for the contents of a file, which are needed only until it returns. */
PUMICE_API pumice_status pumice_model_load_memory(const void* contents, size_t bytes,
                                                  const pumice_options* options,
                                                  pumice_model** model);
/** Zero for NULL. */
PUMICE_API size_t pumice_model_input_count(const pumice_model* model);
PUMICE_API size_t pumice_model_output_count(const pumice_model* model);
PUMICE_API pumice_status pumice_model_input(const pumice_model* model, size_t index,
                                            pumice_info* info);
PUMICE_API pumice_status pumice_model_output(const pumice_model* model, size_t index,
                                             pumice_info* info);
/** Returns when the work is complete, with a new handle in each place of `outputs`. They are
 *  resident if any input is. Both counts must be the model's. A number is a tensor of rank 0.
 *  If the model writes to an input, that tensor's elements change, so it must not be borrowed. */
PUMICE_API pumice_status pumice_model_run(const pumice_model* model, pumice_tensor* const* inputs,
                                          size_t input_count, pumice_tensor** outputs,
                                          size_t output_count);
/** Starts a call and returns. The calls on one device run in order, and what is wrong with a call
 *  comes with its result. Host inputs may be changed as soon as this returns.
 *  `output_count` is 0, or `outputs` has a tensor of the right dtype and shape for each output to
 *  go into. One on the host is filled by the time the call is done. A resident one may at once be
 *  given to later calls, which fail if this one does. */
PUMICE_API pumice_status pumice_model_submit(const pumice_model* model,
                                             pumice_tensor* const* inputs, size_t input_count,
                                             pumice_tensor* const* outputs, size_t output_count,
                                             pumice_call** call);
/** Restores the buffers that the model changes from call to call. */
PUMICE_API pumice_status pumice_model_reset(const pumice_model* model);
/** How many such buffers there are. Zero for NULL. */
PUMICE_API size_t pumice_model_state_count(const pumice_model* model);
PUMICE_API pumice_status pumice_model_state_info(const pumice_model* model, size_t index,
                                                 pumice_info* info);
/** Puts a host copy of each named buffer in its place of `tensors`, all as of one moment. */
PUMICE_API pumice_status pumice_model_get_state(const pumice_model* model, const char* const* names,
                                                pumice_tensor** tensors, size_t count);
/** Replaces the named buffers. A wrong name, shape or dtype changes nothing. */
PUMICE_API pumice_status pumice_model_set_state(const pumice_model* model, const char* const* names,
                                                pumice_tensor* const* tensors, size_t count);
/** A model with the same weights, and its own copy of the state as it is now. */
PUMICE_API pumice_status pumice_model_clone(const pumice_model* model, pumice_model** clone);
/** What `pumice check --json` prints. The text is valid until this thread's next such call. */
PUMICE_API pumice_status pumice_model_describe(const pumice_model* model, const char** json);
/** Times each kernel by itself, as the median of `runs`. The JSON is a list of objects with the
 *  fields of pumice::KernelTime, and is valid until this thread's next such call. */
PUMICE_API pumice_status pumice_model_profile(const pumice_model* model,
                                              pumice_tensor* const* inputs, size_t input_count,
                                              int runs, const char** json);
PUMICE_API void pumice_model_free(pumice_model* model);

/** Waits for the call and those before it, and returns its status. `output_count` is 0, or the
 *  model's, and then each place of `outputs` gets a new handle. */
PUMICE_API pumice_status pumice_call_result(const pumice_call* call, pumice_tensor** outputs,
                                            size_t output_count);
/** Sets `done` to 1 if pumice_call_result would not wait, and else to 0. */
PUMICE_API pumice_status pumice_call_done(const pumice_call* call, int* done);
/** It neither waits nor stops the work, but the call then writes to no host memory any more. */
PUMICE_API void pumice_call_free(pumice_call* call);

/** Loads every method of a .pt2 or .pte file. `options` may be NULL. */
PUMICE_API pumice_status pumice_methods_load(const char* path, const pumice_options* options,
                                             pumice_methods** methods);
PUMICE_API pumice_status pumice_methods_load_memory(const void* contents, size_t bytes,
                                                    const pumice_options* options,
                                                    pumice_methods** methods);
/** Zero for NULL. */
PUMICE_API size_t pumice_methods_count(const pumice_methods* methods);
/** The names are sorted, and valid until `methods` is freed. */
PUMICE_API pumice_status pumice_methods_name(const pumice_methods* methods, size_t index,
                                             const char** name);
/** A new handle for the method of this name. It may outlive `methods`. */
PUMICE_API pumice_status pumice_methods_get(const pumice_methods* methods, const char* name,
                                            pumice_model** model);
PUMICE_API void pumice_methods_free(pumice_methods* methods);

#ifdef __cplusplus
}
#endif

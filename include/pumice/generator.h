/* The C API for language models. It follows the rules of pumice.h, and generator.hpp says more of
 * what each function does. Text with a size may hold zero bytes.
 */
#pragma once

#include "pumice/pumice.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A file of `pumice.llm.export`, with its cache. */
typedef struct pumice_generator pumice_generator;
typedef struct pumice_generation_options pumice_generation_options;
/** One answer, which is computed as it is read. */
typedef struct pumice_generation pumice_generation;

typedef enum pumice_stop_reason {
  /** The generation has not ended. */
  PUMICE_STOP_NONE = 0,
  PUMICE_STOP_ID = 1,
  PUMICE_STOP_STRING = 2,
  /** "max_new_tokens", or a full cache. */
  PUMICE_STOP_LENGTH = 3,
  PUMICE_STOP_CANCELLED = 4
} pumice_stop_reason;

PUMICE_API pumice_status pumice_generation_options_create(pumice_generation_options** options);
/** "max_new_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty" or "seed". */
PUMICE_API pumice_status pumice_generation_options_set(pumice_generation_options* options,
                                                       const char* name, const char* value);
/** Replaces the stop ids of the file. The count may be zero. */
PUMICE_API pumice_status pumice_generation_options_set_stop_ids(pumice_generation_options* options,
                                                                const int64_t* ids, size_t count);
PUMICE_API pumice_status
pumice_generation_options_add_stop_string(pumice_generation_options* options, const char* text);
/** For the model's encoder, or its images, by transformers' name. */
PUMICE_API pumice_status pumice_generation_options_set_input(pumice_generation_options* options,
                                                             const char* name,
                                                             const pumice_tensor* tensor);
PUMICE_API void pumice_generation_options_free(pumice_generation_options* options);

/** With NULL for `options`, a quantised file runs with precision "fast", unless it is of format 1.
 */
PUMICE_API pumice_status pumice_generator_load(const char* path, const pumice_options* options,
                                               pumice_generator** generator);
/** The same for the contents of a file, which are needed only until it returns. */
PUMICE_API pumice_status pumice_generator_load_memory(const void* contents, size_t bytes,
                                                      const pumice_options* options,
                                                      pumice_generator** generator);
/** The capacity of the cache. Zero for NULL. */
PUMICE_API int64_t pumice_generator_max_tokens(const pumice_generator* generator);
/** A new handle for the model that takes each step. */
PUMICE_API pumice_status pumice_generator_model(const pumice_generator* generator,
                                                pumice_model** model);
/** The ids are valid until this thread's next such call. */
PUMICE_API pumice_status pumice_generator_encode(const pumice_generator* generator,
                                                 const char* text, size_t size,
                                                 int add_special_tokens, const int64_t** ids,
                                                 size_t* count);
/** The text ends with a zero byte, and is valid until this thread's next such call. `size` may be
 *  NULL. */
PUMICE_API pumice_status pumice_generator_decode(const pumice_generator* generator,
                                                 const int64_t* ids, size_t count,
                                                 int skip_special_tokens, const char** text,
                                                 size_t* size);
/** `options` may be NULL, here and in the next. */
PUMICE_API pumice_status pumice_generator_generate(const pumice_generator* generator,
                                                   const int64_t* ids, size_t count,
                                                   const pumice_generation_options* options,
                                                   pumice_generation** generation);
/** Answers a conversation of `count` messages, each with a role and a content. */
PUMICE_API pumice_status pumice_generator_chat(const pumice_generator* generator,
                                               const char* const* roles,
                                               const char* const* contents, size_t count,
                                               const pumice_generation_options* options,
                                               pumice_generation** generation);
PUMICE_API void pumice_generator_free(pumice_generator* generator);

/** Waits for the next token, which is -1 once the generation has ended. */
PUMICE_API pumice_status pumice_generation_next_token(pumice_generation* generation,
                                                      int64_t* token);
/** Waits for more text, which is NULL once the generation has ended. It is made of whole
 * characters, ends with a zero byte, and is valid until the next such call on `generation`. `size`
 * may be NULL.
 */
PUMICE_API pumice_status pumice_generation_next_text(pumice_generation* generation,
                                                     const char** text, size_t* size);
/** Returns at once. Another thread or a signal handler may call it. */
PUMICE_API void pumice_generation_cancel(pumice_generation* generation);
PUMICE_API pumice_stop_reason pumice_generation_stop_reason(const pumice_generation* generation);
PUMICE_API void pumice_generation_free(pumice_generation* generation);

#ifdef __cplusplus
}
#endif

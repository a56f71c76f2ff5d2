// The C API for language models.
#include "pumice/generator.h"

#include "c/handles.hpp"
#include "pumice/generator.hpp"
#include "runtime/internal.hpp"

using namespace pumice;
using namespace pumice::c;

struct pumice_generator {
  Generator value;
};

struct pumice_generation_options {
  GenerationOptions value;
};

struct pumice_generation {
  Generation value;
  /// The piece that was last handed out.
  std::string text;
};

namespace {

static_assert(int(StopReason::cancelled) == PUMICE_STOP_CANCELLED);

GenerationOptions settings_from(const pumice_generation_options* options) {
  return options != nullptr ? options->value : GenerationOptions();
}

void hand_out(const std::string& value, const char** text, size_t* size) {
  *text = value.c_str();
  if (size != nullptr) *size = value.size();
}

void hand_out_nothing(const char** text, size_t* size) {
  *given(text, "text") = nullptr;
  if (size != nullptr) *size = 0;
}

}  // namespace

pumice_status pumice_generation_options_create(pumice_generation_options** options) {
  return create(options, "options", [] { return GenerationOptions(); });
}

pumice_status pumice_generation_options_set(pumice_generation_options* options, const char* name,
                                            const char* value) {
  return attempt(
      [&] { given(options, "options")->value.set(given(name, "name"), given(value, "value")); });
}

pumice_status pumice_generation_options_set_stop_ids(pumice_generation_options* options,
                                                     const int64_t* ids, size_t count) {
  return attempt(
      [&] { given(options, "options")->value.stop_ids = array_from("ids", ids, count); });
}

pumice_status pumice_generation_options_add_stop_string(pumice_generation_options* options,
                                                        const char* text) {
  return attempt(
      [&] { given(options, "options")->value.stop_strings.emplace_back(given(text, "text")); });
}

pumice_status pumice_generation_options_set_input(pumice_generation_options* options,
                                                  const char* name, const pumice_tensor* tensor) {
  return attempt([&] {
    given(options, "options")
        ->value.inputs.insert_or_assign(given(name, "name"), given(tensor, "tensor")->value);
  });
}

void pumice_generation_options_free(pumice_generation_options* options) { delete options; }

pumice_status pumice_generator_load(const char* path, const pumice_options* options,
                                    pumice_generator** generator) {
  return create(generator, "generator", [&] {
    return internal::load_generator(path_from(path), options_from(options), options == nullptr);
  });
}

pumice_status pumice_generator_load_memory(const void* contents, size_t bytes,
                                           const pumice_options* options,
                                           pumice_generator** generator) {
  return create(generator, "generator", [&] {
    return internal::load_generator(contents_from(contents, bytes), options_from(options),
                                    options == nullptr);
  });
}

int64_t pumice_generator_max_tokens(const pumice_generator* generator) {
  return generator != nullptr ? generator->value.max_tokens() : 0;
}

pumice_status pumice_generator_model(const pumice_generator* generator, pumice_model** model) {
  return create(model, "model",
                [&] { return handle_for(given(generator, "generator")->value.model()); });
}

pumice_status pumice_generator_encode(const pumice_generator* generator, const char* text,
                                      size_t size, int add_special_tokens, const int64_t** ids,
                                      size_t* count) {
  thread_local std::vector<int64_t> kept;
  return attempt([&] {
    *given(ids, "ids") = nullptr;
    *given(count, "count") = 0;
    kept = given(generator, "generator")
               ->value.encode({size > 0 ? given(text, "text") : "", size}, add_special_tokens != 0);
    *ids = kept.data();
    *count = kept.size();
  });
}

pumice_status pumice_generator_decode(const pumice_generator* generator, const int64_t* ids,
                                      size_t count, int skip_special_tokens, const char** text,
                                      size_t* size) {
  thread_local std::string kept;
  return attempt([&] {
    hand_out_nothing(text, size);
    kept = given(generator, "generator")
               ->value.decode(array_from("ids", ids, count), skip_special_tokens != 0);
    hand_out(kept, text, size);
  });
}

pumice_status pumice_generator_generate(const pumice_generator* generator, const int64_t* ids,
                                        size_t count, const pumice_generation_options* options,
                                        pumice_generation** generation) {
  return create(generation, "generation", [&] {
    return given(generator, "generator")
        ->value.generate(array_from("ids", ids, count), settings_from(options));
  });
}

pumice_status pumice_generator_chat(const pumice_generator* generator, const char* const* roles,
                                    const char* const* contents, size_t count,
                                    const pumice_generation_options* options,
                                    pumice_generation** generation) {
  return create(generation, "generation", [&] {
    std::vector<Message> messages;
    for (size_t i = 0; i < count; ++i) {
      if (given(roles, "roles")[i] == nullptr || given(contents, "contents")[i] == nullptr) {
        fail<InputError>("the role or the content of message {} is NULL", i);
      }
      messages.push_back({roles[i], contents[i]});
    }
    return given(generator, "generator")->value.chat(messages, settings_from(options));
  });
}

void pumice_generator_free(pumice_generator* generator) { delete generator; }

pumice_status pumice_generation_next_token(pumice_generation* generation, int64_t* token) {
  return attempt([&] {
    *given(token, "token") = -1;
    *token = given(generation, "generation")->value.next_token().value_or(-1);
  });
}

pumice_status pumice_generation_next_text(pumice_generation* generation, const char** text,
                                          size_t* size) {
  return attempt([&] {
    hand_out_nothing(text, size);
    if (auto piece = given(generation, "generation")->value.next_text()) {
      generation->text = std::move(*piece);
      hand_out(generation->text, text, size);
    }
  });
}

void pumice_generation_cancel(pumice_generation* generation) {
  if (generation != nullptr) generation->value.cancel();
}

pumice_stop_reason pumice_generation_stop_reason(const pumice_generation* generation) {
  return generation != nullptr ? pumice_stop_reason(generation->value.stop_reason())
                               : PUMICE_STOP_NONE;
}

void pumice_generation_free(pumice_generation* generation) { delete generation; }

#include "pumice/generator.hpp"

#include "ir/fail.hpp"
#include "runtime/api/loading.hpp"
#include "runtime/generation/generation.hpp"
#include "runtime/generation/settings.hpp"
#include "runtime/internal.hpp"

namespace pumice {

class Generator::Impl : public llm::Engine {
  using Engine::Engine;
};

class Generation::Impl : public llm::Loop {
  using Loop::Loop;
};

struct GeneratorAccess {
  static llm::Engine& engine(const Generator& generator) { return *generator.impl_; }

  static Generator load(const formats::ModelFile& file, Options options, bool picks_precision) {
    std::optional<formats::LanguageModel> description = formats::read_language_model(file);
    if (!description) {
      // What is wrong with a file that is no model at all comes first.
      file.has_several_methods();
      file.read([](const Bytes&) { fail<FormatError>("a model, but not from pumice.llm.export"); });
    }
    if (picks_precision) options.precision = description->usual_precision();
    auto [step, encode] = load_methods(file, options, description->encode.has_value());
    const auto load_sampler = [options = llm::sampler_options(options)](const aten::Graph& graph) {
      return runtime::load_graph(graph, options);
    };
    return Generator(std::make_shared<Generator::Impl>(std::move(*description), std::move(step),
                                                       std::move(encode), load_sampler));
  }

  static Generation start(const Generator& generator, std::vector<int64_t> token_ids,
                          const GenerationOptions& options, bool is_turn) {
    const llm::Engine& engine = *generator.impl_;
    llm::check_settings(options);
    llm::Prompt prompt = llm::make_prompt(std::move(token_ids), options.inputs, engine.description,
                                          engine.decoder.encode());
    return Generation(
        std::make_shared<Generation::Impl>(generator.impl_, std::move(prompt), options, is_turn));
  }

 private:
  static std::pair<Model, std::optional<Model>> load_methods(const formats::ModelFile& file,
                                                             const Options& options,
                                                             bool with_encode) {
    if (!with_encode) return {runtime::load_model(file, options), std::nullopt};
    const std::map<std::string, Model> methods = runtime::load_methods(file, options);
    if (!methods.contains("forward") || !methods.contains("encode")) {
      fail<FormatError>("the file lacks a method that its pumice_llm.json describes");
    }
    return {methods.at("forward"), methods.at("encode")};
  }
};

Generator::Generator(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Generator Generator::load(const std::filesystem::path& path) {
  return internal::load_generator(path, {}, true);
}

Generator Generator::load(const std::filesystem::path& path, const Options& options) {
  return internal::load_generator(path, options, false);
}

Generator Generator::load(std::span<const std::byte> contents) {
  return internal::load_generator(contents, {}, true);
}

Generator Generator::load(std::span<const std::byte> contents, const Options& options) {
  return internal::load_generator(contents, options, false);
}

int64_t Generator::max_tokens() const { return impl_->description.max_tokens; }
const Model& Generator::model() const { return impl_->decoder.step(); }

Generation Generator::generate(const std::vector<int64_t>& token_ids,
                               const GenerationOptions& options) const {
  return GeneratorAccess::start(*this, token_ids, options, false);
}

Generation Generator::chat(const std::vector<Message>& messages,
                           const GenerationOptions& options) const {
  if (!options.inputs.empty()) {
    fail<InputError>("a chat is only text; give inputs to generate, with the processor's ids");
  }
  return GeneratorAccess::start(*this, internal::chat_ids(*this, messages), options, true);
}

std::vector<int64_t> Generator::encode(std::string_view text, bool add_special_tokens) const {
  return impl_->tokenizer().encode(text, add_special_tokens);
}

std::string Generator::decode(const std::vector<int64_t>& token_ids,
                              bool skip_special_tokens) const {
  return impl_->tokenizer().decode(token_ids, skip_special_tokens);
}

Generation::Generation(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

std::optional<int64_t> Generation::next_token() { return impl_->next_token(); }
std::optional<std::string> Generation::next_text() { return impl_->next_text(); }
void Generation::cancel() noexcept { impl_->cancel(); }
StopReason Generation::stop_reason() const { return impl_->stop_reason(); }

Generator internal::load_generator(const std::filesystem::path& path, const Options& options,
                                   bool picks_precision) {
  return GeneratorAccess::load(formats::ModelFile(path), options, picks_precision);
}

Generator internal::load_generator(std::span<const std::byte> contents, const Options& options,
                                   bool picks_precision) {
  return GeneratorAccess::load(formats::ModelFile(contents), options, picks_precision);
}

Precision internal::generator_precision(const std::filesystem::path& path) {
  const auto description = formats::read_language_model(formats::ModelFile(path));
  return description ? description->usual_precision() : Precision::model;
}

std::vector<int64_t> internal::chat_ids(const Generator& generator,
                                        const std::vector<Message>& messages) {
  std::vector<text::Turn> turns;
  for (const auto& [role, content] : messages) turns.push_back({role, content});
  return GeneratorAccess::engine(generator).tokenizer().encode_chat(turns);
}

int64_t internal::tokens_read(const Generator& generator) {
  llm::Engine& engine = GeneratorAccess::engine(generator);
  const std::scoped_lock lock(engine.mutex);
  return engine.decoder.tokens_read();
}

}  // namespace pumice

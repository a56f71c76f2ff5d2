#include "generator.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "convert.hpp"
#include "gil.hpp"
#include "loading.hpp"
#include "runtime/internal.hpp"
#include "text.hpp"

namespace pumice::python {
namespace {

using namespace nb::literals;

using Settings = std::vector<std::pair<std::string, std::string>>;
using Ids = std::vector<int64_t>;

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void load_generator(Generator* self, nb::handle file, const nb::kwargs& given) {
  const Options options = parse_options(given);
  const bool picks_precision = given.attr("get")("precision").is_none();
  const ModelSource source(file);
  const auto load = [&](const auto& from) {
    return internal::load_generator(from, options, picks_precision);
  };
  new (self) Generator(with_warnings([&] { return source.visit(load); }));
}

GenerationOptions generation_options(const Settings& settings, const std::optional<Ids>& stop_ids,
                                     const std::vector<nb::bytes>& stop_strings) {
  GenerationOptions options{.stop_ids = stop_ids};
  for (const auto& [name, value] : settings) options.set(name, value);
  for (const nb::bytes& stop : stop_strings) options.stop_strings.push_back(string_of(stop));
  return options;
}

Generation start_generation(const Generator& generator, const Ids& ids, const Settings& settings,
                            const std::optional<Ids>& stop_ids,
                            const std::vector<nb::bytes>& stop_strings, const nb::dict& inputs) {
  Borrower borrower;
  GenerationOptions options = generation_options(settings, stop_ids, stop_strings);
  for (const auto [key, value] : inputs) {
    const std::string name = text_of(key);
    options.inputs.emplace(name, borrower.borrow(value, name));
  }
  return without_gil([&] { return generator.generate(ids, options); });
}

Generation start_chat(const Generator& generator,
                      const std::vector<std::pair<nb::bytes, nb::bytes>>& turns,
                      const Settings& settings, const std::optional<Ids>& stop_ids,
                      const std::vector<nb::bytes>& stop_strings) {
  const GenerationOptions options = generation_options(settings, stop_ids, stop_strings);
  std::vector<Message> messages;
  for (const auto& [role, content] : turns)
    messages.push_back({string_of(role), string_of(content)});
  return without_gil([&] { return generator.chat(messages, options); });
}

std::optional<std::string_view> stop_reason_of(const Generation& generation) {
  const StopReason reason = generation.stop_reason();
  return reason == StopReason::none ? std::nullopt : std::optional(name_of(reason));
}

}  // namespace

void bind_generator(nb::module_& m) {
  nb::class_<Generation>(m, "Generation")
      .def("next_token",
           [](Generation& self) { return with_warnings([&] { return self.next_token(); }); })
      .def("next_text",
           [](Generation& self) { return with_warnings([&] { return self.next_text(); }); })
      .def("cancel", &Generation::cancel)
      .def_prop_ro("stop_reason", &stop_reason_of);

  nb::class_<Generator>(m, "Generator")
      .def("__init__", &load_generator)
      .def_prop_ro("max_tokens", &Generator::max_tokens)
      .def_prop_ro("model", [](const Generator& self) { return self.model(); })
      .def_prop_ro("tokens_read",
                   [](const Generator& self) {
                     return without_gil([&] { return internal::tokens_read(self); });
                   })
      .def("generate", &start_generation, "ids"_a, "settings"_a, "stop_ids"_a.none(),
           "stop_strings"_a, "inputs"_a)
      .def("chat", &start_chat, "turns"_a, "settings"_a, "stop_ids"_a.none(), "stop_strings"_a)
      .def("encode",
           [](const Generator& self, const nb::bytes& bytes, bool add_special_tokens) {
             const std::string text = string_of(bytes);
             return without_gil([&] { return self.encode(text, add_special_tokens); });
           })
      .def("decode", [](const Generator& self, const Ids& ids, bool skip_special_tokens) {
        return without_gil([&] { return self.decode(ids, skip_special_tokens); });
      });
}

}  // namespace pumice::python

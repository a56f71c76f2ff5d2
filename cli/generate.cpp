// `pumice generate` and `pumice chat`.
#include <fmt/format.h>

#include <cstdio>

#include "commands.hpp"
#include "inputs.hpp"
#include "ir/fail.hpp"
#include "platform/console.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

void write_now(std::string_view text) {
  if (!platform::write_text(stdout, text)) fail<Error>("cannot write to standard output");
}

/// Prints the text as it comes, or with `json` as one line at its end.
std::string print_answer(Generation& generation, bool json) {
  std::string text;
  while (const std::optional<std::string> piece = generation.next_text()) {
    text += *piece;
    if (!json) write_now(*piece);
  }
  if (json) {
    write_now(Json{{"text", text}, {"stop_reason", name_of(generation.stop_reason())}}.dump());
  }
  write_now("\n");
  return text;
}

Generator load_generator(const Request& request) {
  return internal::load_generator(request.model, request.options, !request.precision_is_given);
}

GenerationOptions settings_of(const Request& request) {
  GenerationOptions settings = request.generation;
  settings.seed = request.options.seed;
  return settings;
}

class Conversation {
 public:
  explicit Conversation(const Request& request)
      : generator_(load_generator(request)), settings_(settings_of(request)), json_(request.json) {
    // So that a file which cannot chat says so before anything is typed.
    internal::chat_ids(generator_, {{"user", "Hello"}});
    if (request.system) messages_.push_back({"system", *request.system});
  }

  /// An error leaves the conversation as it was.
  void ask(std::string question, bool may_interrupt) {
    std::vector<Message> asked = messages_;
    asked.push_back({"user", std::move(question)});
    const bool has_forgotten = make_room(asked);
    Generation generation = generator_.chat(asked, settings_);
    if (has_forgotten) std::fputs("pumice: the oldest turns no longer fit the cache\n", stderr);
    std::optional<platform::OnInterrupt> interruptible;
    if (may_interrupt) interruptible.emplace([&] { generation.cancel(); });
    asked.push_back({"assistant", print_answer(generation, json_)});
    messages_ = std::move(asked);
  }

 private:
  /// Drops the oldest turns if an answer has no room. The rest must then be read anew, so it drops
  /// enough for that to be rare.
  bool make_room(std::vector<Message>& messages) const {
    const int64_t capacity = generator_.max_tokens();
    const int64_t answer = std::min(settings_.max_new_tokens.value_or(capacity / 4), capacity / 2);
    const auto exceeds = [&](int64_t most) {
      return std::ssize(internal::chat_ids(generator_, messages)) > most;
    };
    const int64_t first = messages.front().role == "system" ? 1 : 0;
    const auto has_old_turns = [&] { return std::ssize(messages) > first + 1; };
    if (!has_old_turns() || !exceeds(capacity - answer)) return false;
    do {
      messages.erase(messages.begin() + first, messages.begin() + first + 2);
    } while (has_old_turns() && exceeds(capacity / 2));
    return true;
  }

  Generator generator_;
  GenerationOptions settings_;
  bool json_;
  std::vector<Message> messages_;
};

/// The next line that is not blank, without what editors put around it.
std::optional<std::string> read_question(bool is_typed) {
  for (;;) {
    if (is_typed) std::fputs("> ", stderr);
    std::optional<std::string> next = platform::read_line();
    if (!next) return std::nullopt;
    std::string& line = *next;
    if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    while (line.ends_with('\r')) line.pop_back();
    if (line.find('\0') != std::string::npos) {
      fail<InputError>("the input has zero bytes, as UTF-16 does; it must be UTF-8");
    }
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
}

}  // namespace

void generate(const Request& request) {
  if (!request.prompt && request.inputs.empty()) fail<InputError>("--prompt is required");
  GenerationOptions settings = settings_of(request);
  settings.inputs = named_inputs(request.inputs);
  const Generator generator = load_generator(request);
  std::vector<int64_t> ids;
  if (request.prompt) ids = generator.encode(*request.prompt);
  Generation generation = generator.generate(ids, settings);
  print_answer(generation, request.json);
}

void chat(const Request& request) {
  Conversation conversation(request);
  const bool is_typed = platform::input_is_terminal();
  while (std::optional<std::string> question = read_question(is_typed)) {
    try {
      conversation.ask(std::move(*question), is_typed);
    } catch (const InputError& error) {
      // On a pipe, going on would pair the later answers with the wrong lines.
      if (!is_typed) throw;
      platform::write_text(stderr, fmt::format("pumice: {}\n", error.what()));
    }
  }
  if (is_typed) std::fputs("\n", stderr);
}

}  // namespace pumice::cli

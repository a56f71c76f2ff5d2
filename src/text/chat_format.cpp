#include "text/chat_format.hpp"

#include "platform/clock.hpp"

namespace pumice::text {
namespace {

void append_content(const std::string& content, Transcript& transcript) {
  const size_t begin = transcript.text.size();
  check_length(begin + content.size());
  transcript.text += content;
  if (!content.empty()) transcript.contents.push_back({begin, transcript.text.size()});
}

/// In another locale than C, it may be in another encoding.
std::string today(const std::string& format) {
  std::string date = platform::format_local_time(format);
  if (valid_prefix(date) < date.size()) fail<InputError>("the locale's date is not in UTF-8");
  return date;
}

[[noreturn]] void refuse_role(std::string_view role, std::string_view previous, bool last) {
  fail<InputError>("the model's chat format has no {}turn of the role '{}' {}", last ? "last " : "",
                   formats::printable(role),
                   previous.empty() ? "at the start" : fmt::format("after one of '{}'", previous));
}

}  // namespace

ChatFormat::Parts ChatFormat::read_parts(const Json& json) {
  Parts parts;
  for (const Json& part : steps_of(json)) {
    if (part.is_string()) {
      parts.push_back({Part::Kind::text, string_of(part)});
    } else if (flag(part, "system")) {
      parts.push_back({Part::Kind::system});
    } else {
      parts.push_back({Part::Kind::date, string_of(part.at("date"))});
    }
  }
  return parts;
}

ChatFormat::Content ChatFormat::read_content(const Json& json) {
  Content content;
  for (const Json& refusal : steps_of(json.at("refusals"))) {
    content.refusals.push_back(
        {Regex(string_of(refusal.at("pattern"))), string_of(refusal.at("what"))});
  }
  for (const Json& edit : steps_of(json.at("edits"))) content.edits.emplace_back(edit);
  return content;
}

ChatFormat::Layout ChatFormat::read_layout(const Json& json) {
  Layout layout;
  if (const Json& system = optional(json, "system"); !system.is_null()) {
    layout.system_pattern.emplace(string_of(system.at("pattern")));
    layout.system = read_content(system);
  }
  for (const Json& slot : list_of(json.at("slots"))) {
    const Place place{string_of(slot.at("previous")), string_of(slot.at("role")),
                      flag(slot, "last")};
    layout.slots.emplace(place, Slot{read_parts(slot.at("before")), read_content(slot)});
  }
  for (const auto& [role, parts] : json.at("endings").get_ref<const Json::object_t&>()) {
    layout.endings.emplace(role, read_parts(parts));
  }
  return layout;
}

ChatFormat::ChatFormat(const Json& json) : end_of_turn_ids_(ids_of(json.at("end_of_turn_ids"))) {
  for (const Json& layout : steps_of(json.at("layouts"))) layouts_.push_back(read_layout(layout));
}

std::string ChatFormat::Content::apply(const Turn& turn) const {
  for (const Refusal& refusal : refusals) {
    if (refusal.pattern.occurs_in(turn.content)) {
      fail<InputError>("the model's chat format does not take {} in this turn of the role '{}'",
                       formats::printable(refusal.what), formats::printable(turn.role));
    }
  }
  std::string content(turn.content);
  for (const Replacement& edit : edits) content = edit.apply(content);
  return content;
}

void ChatFormat::append(const Parts& parts, const std::string& system, Transcript& transcript) {
  for (const auto& [kind, text] : parts) {
    if (kind == Part::Kind::system) {
      append_content(system, transcript);
    } else {
      transcript.text += kind == Part::Kind::date ? today(text) : text;
      check_length(transcript.text.size());
    }
  }
}

const ChatFormat::Layout& ChatFormat::layout_for(const Turn& first) const {
  for (const Layout& layout : layouts_) {
    const auto& pattern = layout.system_pattern;
    if (first.role == "system" ? pattern && pattern->occurs_in(first.content) : !pattern) {
      return layout;
    }
  }
  refuse_role(first.role, "", false);
}

Transcript ChatFormat::render(std::span<const Turn> turns) const {
  if (turns.empty()) fail<InputError>("a conversation needs at least one turn");
  const Layout& layout = layout_for(turns[0]);
  const bool has_system = layout.system_pattern.has_value();
  const std::string system = has_system ? layout.system.apply(turns[0]) : "";
  Transcript transcript;
  std::string previous;
  for (const Turn& turn : turns.subspan(has_system ? 1 : 0)) {
    const bool last = &turn == &turns.back();
    const auto slot = layout.slots.find({previous, std::string(turn.role), last});
    if (slot == layout.slots.end()) {
      refuse_role(turn.role, previous.empty() && has_system ? "system" : previous, last);
    }
    append(slot->second.before, system, transcript);
    append_content(slot->second.content.apply(turn), transcript);
    previous = turn.role;
  }
  const auto ending = layout.endings.find(previous);
  if (ending == layout.endings.end()) {
    fail<InputError>("the model's chat format cannot end with a turn of the role '{}'",
                     formats::printable(turns.back().role));
  }
  append(ending->second, system, transcript);
  return transcript;
}

}  // namespace pumice::text

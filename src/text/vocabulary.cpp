#include "text/vocabulary.hpp"

namespace pumice::text {

Vocabulary::Vocabulary(const Json& json) : unknown_(optional_id_of(optional(json, "unknown_id"))) {
  const Json::array_t& pieces = list_of(json.at("pieces"));
  if (pieces.size() > limits::ids) fail<Damage>("it is over the limit of {} ids", limits::ids);
  std::vector<Dictionary::Entry> entries;
  for (const Json& piece : pieces) {
    entries.push_back({string_of(piece), static_cast<Id>(tokens_.size())});
    tokens_.push_back({string_of(piece)});
  }
  pieces_ = Dictionary(std::move(entries));
  for (const Json& added : list_of(json.at("added_tokens"))) {
    const size_t id = id_of(added.at("id"));
    if (id >= tokens_.size()) tokens_.resize(id + 1);
    tokens_[id] = {string_of(added.at("text")), flag(added, "special"), flag(added, "skipped")};
  }
  if (const Json& ids = optional(json, "byte_ids"); !ids.is_null()) {
    for (const Json& id : list_of(ids)) byte_ids_.push_back(optional_id_of(id));
  }
  byte_ids_.resize(256, no_id);
}

const Vocabulary::Token& Vocabulary::token(int64_t id) const {
  static const Token unused;
  return static_cast<uint64_t>(id) < tokens_.size() ? tokens_[id] : unused;
}

bool Vocabulary::append_bytes(std::string_view text, std::vector<int64_t>& ids) const {
  const auto id_for = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  if (std::ranges::count(text, no_id, id_for) > 0) return false;
  for (const char byte : text) ids.push_back(id_for(byte));
  return true;
}

Id Vocabulary::unknown(std::string_view text) const {
  if (has_unknown()) return unknown_;
  fail<InputError>("the tokenizer has no token for '{}'", formats::printable(text));
}

}  // namespace pumice::text

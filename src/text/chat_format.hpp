#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "text/regex.hpp"
#include "text/text.hpp"

namespace pumice::text {

/// A conversation as the model reads it.
struct Transcript {
  std::string text;
  /// What of it the turns' contents are, in order.
  std::vector<Span> contents;
};

/// What a chat template writes around each turn, and does to its content.
class ChatFormat {
 public:
  explicit ChatFormat(const Json& json);

  /// Takes valid UTF-8. Ends where the model's answer starts.
  Transcript render(std::span<const Turn> turns) const;
  const std::vector<int64_t>& end_of_turn_ids() const { return end_of_turn_ids_; }

 private:
  struct Part {
    /// A date is a format of strftime, and `system` the content of the opening system turn.
    enum class Kind { text, date, system } kind;
    std::string text;
  };
  using Parts = std::vector<Part>;

  /// Content that the template rejects, or treats in a way that is not reproduced.
  struct Refusal {
    Regex pattern;
    std::string what;
  };

  struct Content {
    std::vector<Refusal> refusals;
    std::vector<Replacement> edits;

    std::string apply(const Turn& turn) const;
  };

  struct Slot {
    Parts before;
    Content content;
  };

  /// The role before, which is empty at the start; the role; and whether it is the last turn.
  using Place = std::tuple<std::string, std::string, bool>;

  /// The format under one kind of opening system turn, or under none.
  struct Layout {
    std::optional<Regex> system_pattern;
    Content system;
    std::map<Place, Slot> slots;
    /// By the last role.
    std::map<std::string, Parts> endings;
  };

  static Parts read_parts(const Json& json);
  static Content read_content(const Json& json);
  static Layout read_layout(const Json& json);
  static void append(const Parts& parts, const std::string& system, Transcript& transcript);
  const Layout& layout_for(const Turn& first) const;

  std::vector<Layout> layouts_;
  std::vector<int64_t> end_of_turn_ids_;
};

}  // namespace pumice::text

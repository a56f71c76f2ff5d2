#include "shader/template.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "ir/fail.hpp"
#include "shader/embedded.hpp"

namespace pumice::shader {
namespace {

using Kind = Declaration::Kind;

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(' ') - first + 1);
}

// Removes and returns what precedes the first `separator`, or all of it.
std::string_view take(std::string_view& text, char separator) {
  const size_t end = std::min(text.find(separator), text.size());
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return head;
}

std::vector<std::string> list(std::string_view text, char separator) {
  std::vector<std::string> items;
  while (!trimmed(text).empty()) items.emplace_back(trimmed(take(text, separator)));
  return items;
}

const EmbeddedFile* find_file(std::string_view name) {
  const auto files = embedded_files();
  const auto match = std::ranges::find(files, name, &EmbeddedFile::name);
  return match == files.end() ? nullptr : &*match;
}

void declare(Template& result, Declaration declaration) {
  auto is_name = [](const std::string& word) {
    auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    return !word.empty() && std::ranges::all_of(word, is_letter);
  };
  if (!is_name(declaration.name) || !std::ranges::all_of(declaration.indices, is_name)) {
    fail<Error>("{}: expected a name", declaration.place);
  }
  if (std::ranges::count(result.declarations, declaration.name, &Declaration::name) > 0) {
    fail<Error>("{}: '{}' is declared twice", declaration.place, declaration.name);
  }
  result.declarations.push_back(std::move(declaration));
}

void parse_declaration(Template& result, std::string_view keyword, std::string_view rest,
                       const std::string& place) {
  static const std::map<std::string_view, Kind> kinds{{"@constant", Kind::constant},
                                                      {"@type", Kind::type},
                                                      {"@param", Kind::param},
                                                      {"@read", Kind::read},
                                                      {"@write", Kind::write}};
  const auto match = kinds.find(keyword);
  if (match == kinds.end()) fail<Error>("{}: unknown declaration '{}'", place, keyword);
  const Kind kind = match->second;
  if (kind != Kind::read && kind != Kind::write) {
    for (const std::string& name : list(rest, ',')) declare(result, {kind, name, {}, {}, place});
    return;
  }
  if (!rest.ends_with(')')) fail<Error>("{}: expected name(indices; values)", place);
  rest.remove_suffix(1);
  const std::string name(take(rest, '('));
  const std::vector<std::string> indices = list(take(rest, ';'), ',');
  declare(result, {kind, name, indices, list(rest, ','), place});
}

void parse_file(Template& result, std::string_view file_name, std::string_view text) {
  auto resume_at = [&](int line) {
    result.body += fmt::format("#line {} \"{}\"\n", line, file_name);
  };
  resume_at(1);
  int conditions = 0;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = take(text, '\n');
    if (line.starts_with("#if")) ++conditions;
    if (line.starts_with("#endif")) --conditions;
    if (line.starts_with("#extension") && conditions == 0) {
      result.extensions.append(line).append("\n");
    } else if (!line.starts_with('@')) {
      result.body += line;
    } else {
      const std::string place = fmt::format("{}:{}", file_name, number);
      const std::string_view keyword = take(line, ' ');
      const std::string_view rest = trimmed(line.substr(0, line.find("//")));
      if (keyword == "@variants") {
        result.variants = list(rest, ',');
      } else if (keyword == "@include") {
        const EmbeddedFile* file = find_file(rest);
        if (file == nullptr) fail<Error>("{}: there is no file '{}'", place, rest);
        parse_file(result, file->name, file->text);
        resume_at(number);
      } else {
        parse_declaration(result, keyword, rest, place);
      }
    }
    result.body += '\n';
  }
}

}  // namespace

Template parse_template(std::string_view file_name, std::string_view text) {
  Template result;
  result.name = file_name.substr(0, file_name.rfind('.'));
  parse_file(result, file_name, text);
  return result;
}

const Template& find_template(std::string_view name) {
  static std::mutex mutex;
  static std::map<std::string, Template, std::less<>> parsed;
  const std::scoped_lock lock(mutex);
  if (const auto known = parsed.find(name); known != parsed.end()) return known->second;
  const EmbeddedFile* file = find_file(fmt::format("{}.glsl", name));
  if (file == nullptr) fail<Error>("there is no shader template '{}'", name);
  return parsed.emplace(name, parse_template(file->name, file->text)).first->second;
}

}  // namespace pumice::shader

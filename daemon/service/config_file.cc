#include "daemon/service/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "platform/text.h"
#include "platform/text_file.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxBytes = 64 << 10;

std::string Trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

// A # inside a word or inside quotes is part of the value.
std::string WithoutComment(const std::string& line) {
  for (size_t at = 0; at < line.size(); ++at) {
    const bool starts_word = at == 0 || absl::ascii_isspace(line[at - 1]) || line[at - 1] == '=';
    if (!starts_word) continue;
    if (line[at] == '#') return line.substr(0, at);
    if (line[at] == '"' || line[at] == '\'') {
      at = std::min(line.find(line[at], at + 1), line.size());
    }
  }
  return line;
}

std::string Unquoted(const std::string& value) {
  const bool quoted =
      value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
  return quoted ? value.substr(1, value.size() - 2) : value;
}

absl::StatusOr<const Setting*> FindSetting(const std::vector<Setting>& settings,
                                           const std::string& key) {
  const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
  std::vector<const char*> names;
  for (const Setting& setting : settings) {
    if (name == setting.name) return &setting;
    names.push_back(setting.name);
  }
  return Invalid("unknown key %s; the keys are %s", Quote(key), absl::StrJoin(names, ", "));
}

// Not CLI11's, under which a stored file would change its meaning: 2.1 ends a value at any #, and
// later releases read escapes between quotes.
// `lines` says where each setting has been given.
absl::Status TakeLine(const std::string& line, int number, const std::vector<Setting>& settings,
                      std::map<const Setting*, int>& lines) {
  const std::string content = Trimmed(WithoutComment(line));
  if (content.empty()) return absl::OkStatus();
  const size_t equals = content.find('=');
  if (equals == std::string::npos) {
    return Invalid("expected \"key = value\", not %s", Quote(content));
  }
  SYMM_ASSIGN_OR_RETURN(const Setting* setting,
                        FindSetting(settings, Trimmed(content.substr(0, equals))));
  if (const auto [first, is_new] = lines.emplace(setting, number); !is_new) {
    return Invalid("%s is already set on line %d", setting->name, first->second);
  }
  const std::string value = Unquoted(Trimmed(content.substr(equals + 1)));
  if (value.empty()) return Invalid("%s has no value; give one, or remove the line", setting->name);
  SYMM_RETURN_IF_ERROR(setting->parse(setting->name, value));
  const bool is_path = setting->kind == "DIR" || setting->kind == "FILE";
  if (is_path && !value.starts_with('/') && setting->show() != "off") {
    return Invalid("%s %s must be an absolute path", setting->name, Quote(value));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadConfigFile(const std::string& path, Settings& settings) {
  const std::string label = "config file " + Quote(path);
  SYMM_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, label, kMaxBytes));
  const std::vector<Setting> described = Describe(settings);
  std::map<const Setting*, int> lines;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const absl::Status status = TakeLine(std::string(line), ++number, described, lines);
    if (!status.ok()) return Annotate(status, absl::StrFormat("%s: line %d", label, number));
  }
  return absl::OkStatus();
}

}  // namespace symm::daemon

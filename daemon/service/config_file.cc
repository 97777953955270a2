#include "daemon/service/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <CLI/Config.hpp>
#include <algorithm>
#include <map>
#include <sstream>

#include "platform/text.h"
#include "platform/text_file.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxBytes = 64 << 10;

// A # inside a word or inside quotes is part of the value. CLI11 would end the value there.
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

// CLI11 is given one line at a time, since it reports no line numbers and skips what it cannot
// read.
absl::StatusOr<CLI::ConfigItem> ParseLine(const std::string& line) {
  constexpr char kNone = '\n';  // No line has one. So commas, spaces and brackets stay in a value.
  CLI::ConfigBase format;
  format.comment(kNone)->arrayBounds(kNone, kNone)->arrayDelimiter(kNone);
  std::istringstream input(line);
  const std::vector<CLI::ConfigItem> items = format.from_config(input);
  if (items.size() == 1 && line.find('=') != std::string::npos) return items.front();
  return Invalid("expected \"key = value\", not %s", Quote(line));
}

class Parser {
 public:
  explicit Parser(Settings& settings) : settings_(Describe(settings)) {}

  absl::Status Take(const std::string& line, int number) {
    const std::string content(absl::StripAsciiWhitespace(WithoutComment(line)));
    if (content.empty()) return absl::OkStatus();
    SYMM_ASSIGN_OR_RETURN(const CLI::ConfigItem item, ParseLine(content));
    SYMM_ASSIGN_OR_RETURN(const Setting* setting, Find(item.fullname()));
    if (const auto [first, is_new] = lines_.emplace(setting, number); !is_new) {
      return Invalid("%s is already set on line %d", setting->name, first->second);
    }
    const std::string& value = item.inputs.front();
    if (value.empty())
      return Invalid("%s has no value; give one, or remove the line", setting->name);
    SYMM_RETURN_IF_ERROR(setting->parse(setting->name, value));
    const bool is_path = setting->kind == "DIR" || setting->kind == "FILE";
    if (is_path && !value.starts_with('/') && setting->show() != "off") {
      return Invalid("%s %s must be an absolute path", setting->name, Quote(value));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<const Setting*> Find(const std::string& key) const {
    const std::string name = absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"_", "-"}});
    std::vector<const char*> names;
    for (const Setting& setting : settings_) {
      if (name == setting.name) return &setting;
      names.push_back(setting.name);
    }
    return Invalid("unknown key %s; the keys are %s", Quote(key), absl::StrJoin(names, ", "));
  }

  std::vector<Setting> settings_;
  std::map<const Setting*, int> lines_;
};

}  // namespace

absl::Status ReadConfigFile(const std::string& path, Settings& settings) {
  const std::string label = "config file " + Quote(path);
  SYMM_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, label, kMaxBytes));
  Parser parser(settings);
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (const absl::Status status = parser.Take(std::string(line), ++number); !status.ok()) {
      return Annotate(status, absl::StrFormat("%s: line %d", label, number));
    }
  }
  return absl::OkStatus();
}

}  // namespace symm::daemon

#include "daemon/service/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "platform/text.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxBytes = 64 << 10;

absl::StatusOr<std::string> ReadText(const std::string& path, const std::string& label) {
  if (path == "/dev/null") return "";
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0) return SystemError(errno, "open " + label);
  if (!S_ISREG(facts.st_mode)) return Invalid("%s is not a regular file", label);
  std::string text(kMaxBytes + 1, '\0');
  const ssize_t got = read(fd.get(), text.data(), text.size());
  if (got < 0) return SystemError(errno, "read " + label);
  text.resize(got);
  if (text.size() > kMaxBytes) return Invalid("%s is larger than %s", label, HumanBytes(kMaxBytes));
  if (text.find('\0') != std::string::npos) {
    return Invalid("%s has NUL bytes, so it is UTF-16 or not text: save it as UTF-8", label);
  }
  return text;
}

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

class Parser {
 public:
  explicit Parser(Settings& settings) : settings_(Describe(settings)) {}

  absl::Status Take(const std::string& line, int number) {
    const std::string content = Trimmed(WithoutComment(line));
    if (content.empty()) return absl::OkStatus();
    const size_t equals = content.find('=');
    if (equals == std::string::npos) {
      return Invalid("expected \"key = value\", not %s", Quote(content));
    }
    SYMM_ASSIGN_OR_RETURN(const Setting* setting, Find(Trimmed(content.substr(0, equals))));
    if (const auto [first, is_new] = lines_.emplace(setting, number); !is_new) {
      return Invalid("%s is already set on line %d", setting->name, first->second);
    }
    const std::string value = Unquoted(Trimmed(content.substr(equals + 1)));
    if (value.empty())
      return Invalid("%s has no value; give one, or remove the line", setting->name);
    SYMM_RETURN_IF_ERROR(setting->parse(setting->name, value));
    if (setting->kind == "DIR" && !value.starts_with('/') && setting->show() != "off") {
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
  SYMM_ASSIGN_OR_RETURN(std::string text, ReadText(path, label));
  // Byte-order marks, no-break spaces from a web page, and every kind of line end.
  absl::StrReplaceAll({{"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}, {"\r\n", "\n"}, {"\r", "\n"}},
                      &text);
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

#include "platform/text_file.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "platform/text.h"
#include "platform/unique_fd.h"

namespace symm {

absl::StatusOr<std::string> ReadTextFile(const std::string& path, const std::string& label,
                                         size_t max_bytes) {
  if (path == "/dev/null") return "";
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0) return SystemError(errno, "open " + label);
  if (!S_ISREG(facts.st_mode)) return Invalid("%s is not a regular file", label);
  std::string text(max_bytes + 1, '\0');
  const ssize_t got = read(fd.get(), text.data(), text.size());
  if (got < 0) return SystemError(errno, "read " + label);
  text.resize(got);
  if (text.size() > max_bytes) return Invalid("%s is larger than %s", label, HumanBytes(max_bytes));
  if (text.find('\0') != std::string::npos) {
    return Invalid("%s has NUL bytes, so it is UTF-16 or not text: save it as UTF-8", label);
  }
  absl::StrReplaceAll({{"\xef\xbb\xbf", ""}, {"\xc2\xa0", " "}, {"\r\n", "\n"}, {"\r", "\n"}},
                      &text);
  return text;
}

}  // namespace symm

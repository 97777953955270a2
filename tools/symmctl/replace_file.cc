#include "tools/symmctl/replace_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "platform/text.h"
#include "platform/unique_fd.h"

namespace symm::ctl {
namespace {

absl::Status WriteAndRename(const std::string& path, const std::string& text, mode_t mode_if_new,
                            bool only_try) {
  if (path.empty()) return Invalid("the file's name is empty");
  std::error_code error;
  std::filesystem::path target = std::filesystem::absolute(path, error);
  if (!error) target = std::filesystem::weakly_canonical(target, error);
  if (error) return SystemError(error.value(), "write " + Quote(path));
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return Invalid("%s is not a regular file", Quote(path));
  std::string temporary = target.string() + ".XXXXXX";
  const UniqueFd fd(mkostemp(temporary.data(), O_CLOEXEC));
  if (!fd.valid()) return SystemError(errno, "write " + Quote(path));
  errno = ENOSPC;  // For a short write, which sets none.
  const bool written = std::cmp_equal(write(fd.get(), text.data(), text.size()), text.size()) &&
                       fchmod(fd.get(), exists ? old.st_mode & 0777 : mode_if_new) == 0 &&
                       fsync(fd.get()) == 0 &&
                       (only_try || rename(temporary.c_str(), target.c_str()) == 0);
  absl::Status status = written ? absl::OkStatus() : SystemError(errno, "write " + Quote(path));
  if (!written || only_try) unlink(temporary.c_str());
  return status;
}

}  // namespace

absl::Status ReplaceFile(const std::string& path, const std::string& text, mode_t mode_if_new) {
  return WriteAndRename(path, text, mode_if_new, /*only_try=*/false);
}

absl::Status CheckReplaceable(const std::string& path) {
  return WriteAndRename(path, "\n", 0600, /*only_try=*/true);
}

}  // namespace symm::ctl

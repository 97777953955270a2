#pragma once

#include <sys/stat.h>

#include <string>

namespace symm {

// Which file something is, whatever its name has come to mean. It holds while the file is in use.
struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  static FileId Of(int fd) {
    struct stat file{};
    return fstat(fd, &file) == 0 ? FileId{file.st_dev, file.st_ino} : FileId();
  }
  static FileId At(const std::string& path) {
    struct stat file{};
    return lstat(path.c_str(), &file) == 0 ? FileId{file.st_dev, file.st_ino} : FileId();
  }

  bool IsAt(const std::string& path) const { return inode != 0 && *this == At(path); }
  bool operator==(const FileId&) const = default;
};

}  // namespace symm

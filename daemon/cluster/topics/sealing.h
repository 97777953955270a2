// Keeping values in etcd from all but the daemons that they are for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "platform/status.h"

namespace symm::daemon {

// Of every value that this release writes.
inline constexpr uint32_t kEnvelopeFormat = 1;

std::string Wrap(const std::string& body);
// The error says what the value is, to follow "it".
absl::StatusOr<std::string> Unwrap(const std::string& value);

// 32 bytes, by HMAC-SHA256.
std::string Derive(std::string_view key, std::string_view purpose);
// The same as 32 hexadecimal digits, for a key's name.
std::string DeriveName(std::string_view key, std::string_view purpose);

// By AES-256-GCM, under a key from Derive. It opens only with the same `place`, so a value cannot
// be moved to another.
std::string Seal(const std::string& key, std::string_view place, std::string_view plain);
std::optional<std::string> Open(const std::string& key, std::string_view place,
                                std::string_view sealed);

// A new X25519 key.
class KeyPair {
 public:
  KeyPair();

  const std::string& public_key() const { return public_; }
  // The key that this and the owner of `other` both arrive at. Empty if that is not a key.
  std::optional<std::string> Agree(const std::string& other) const;

 private:
  std::string private_;
  std::string public_;
};

}  // namespace symm::daemon

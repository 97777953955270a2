#include "daemon/cluster/topics/sealing.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <memory>
#include <stdexcept>

#include "platform/random.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Cipher = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

const uint8_t* From(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }
uint8_t* Into(std::string& text) { return reinterpret_cast<uint8_t*>(text.data()); }

// These fail only for lack of memory, or in an OpenSSL that is set up to refuse the algorithm.
void Need(bool done, const char* algorithm) {
  if (!done) throw std::runtime_error(std::string("OpenSSL does not provide ") + algorithm);
}

Key PrivateKey(const std::string& bytes) {
  Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, From(bytes), bytes.size()),
          EVP_PKEY_free);
  Need(key != nullptr, "X25519");
  return key;
}

// All but the tag.
Cipher Transform(const std::string& key, std::string_view nonce, std::string_view place,
                 std::string_view input, bool seals, std::string& output) {
  Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  output.resize(input.size());
  int written = 0;
  Need(cipher != nullptr &&
           EVP_CipherInit_ex(cipher.get(), EVP_aes_256_gcm(), nullptr, From(key), From(nonce),
                             seals ? 1 : 0) == 1 &&
           EVP_CipherUpdate(cipher.get(), nullptr, &written, From(place),
                            static_cast<int>(place.size())) == 1 &&
           EVP_CipherUpdate(cipher.get(), Into(output), &written, From(input),
                            static_cast<int>(input.size())) == 1,
       "AES-256-GCM");
  return cipher;
}

}  // namespace

std::string Wrap(const std::string& body) {
  v1::Envelope envelope;
  envelope.set_format(kEnvelopeFormat);
  envelope.set_body(body);
  return envelope.SerializeAsString();
}

absl::StatusOr<std::string> Unwrap(const std::string& value) {
  v1::Envelope envelope;
  if (!envelope.ParseFromString(value) || envelope.format() == 0)
    return Invalid("was not written by symmd");
  if (envelope.format() != kEnvelopeFormat) {
    return Invalid("has format %d, and this symmd reads format %d", envelope.format(),
                   kEnvelopeFormat);
  }
  return envelope.body();
}

std::string Derive(std::string_view key, std::string_view purpose) {
  std::string derived(kKeyBytes, '\0');
  Need(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), From(purpose), purpose.size(),
            Into(derived), nullptr) != nullptr,
       "HMAC-SHA256");
  return derived;
}

std::string DeriveName(std::string_view key, std::string_view purpose) {
  return absl::BytesToHexString(Derive(key, purpose).substr(0, kKeyBytes / 2));
}

std::string Seal(const std::string& key, std::string_view place, std::string_view plain) {
  const std::string nonce = RandomBytes(kNonceBytes);
  std::string body;
  std::string tag(kTagBytes, '\0');
  const Cipher cipher = Transform(key, nonce, place, plain, /*seals=*/true, body);
  int written = 0;
  Need(EVP_CipherFinal_ex(cipher.get(), Into(tag), &written) == 1 &&
           EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()) == 1,
       "AES-256-GCM");
  return nonce + tag + body;
}

std::optional<std::string> Open(const std::string& key, std::string_view place,
                                std::string_view sealed) {
  if (sealed.size() < kNonceBytes + kTagBytes) return std::nullopt;
  std::string plain;
  std::string tag(sealed.substr(kNonceBytes, kTagBytes));
  const Cipher cipher = Transform(key, sealed.substr(0, kNonceBytes), place,
                                  sealed.substr(kNonceBytes + kTagBytes), /*seals=*/false, plain);
  int written = 0;
  if (EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1 &&
      EVP_CipherFinal_ex(cipher.get(), Into(tag), &written) == 1) {
    return plain;
  }
  ERR_clear_error();
  return std::nullopt;
}

KeyPair::KeyPair() : private_(RandomBytes(kKeyBytes)), public_(kKeyBytes, '\0') {
  size_t bytes = public_.size();
  Need(EVP_PKEY_get_raw_public_key(PrivateKey(private_).get(), Into(public_), &bytes) == 1,
       "X25519");
}

std::optional<std::string> KeyPair::Agree(const std::string& other) const {
  const absl::Cleanup clear = ERR_clear_error;
  const Key own = PrivateKey(private_);
  const Key peer(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, From(other), other.size()),
                 EVP_PKEY_free);
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new(own.get(), nullptr), EVP_PKEY_CTX_free);
  std::string shared(kKeyBytes, '\0');
  size_t bytes = shared.size();
  if (peer == nullptr || context == nullptr || EVP_PKEY_derive_init(context.get()) != 1 ||
      EVP_PKEY_derive_set_peer(context.get(), peer.get()) != 1 ||
      EVP_PKEY_derive(context.get(), Into(shared), &bytes) != 1) {
    return std::nullopt;
  }
  return Derive(shared, std::min(public_, other) + std::max(public_, other));
}

}  // namespace symm::daemon

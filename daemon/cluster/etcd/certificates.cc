#include "daemon/cluster/etcd/certificates.h"

#include <absl/cleanup/cleanup.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>

#include "platform/text.h"
#include "platform/text_file.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxBytes = 1 << 20;

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

auto Reader(const std::string& text) {
  return std::unique_ptr<BIO, decltype(&BIO_free)>(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
}

// OpenSSL would otherwise ask on the terminal.
int NoPassphrase(char* /*into*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

absl::StatusOr<Certificate> FirstCertificate(const std::string& text, const std::string& label) {
  Certificate first(PEM_read_bio_X509(Reader(text).get(), nullptr, NoPassphrase, nullptr),
                    X509_free);
  if (first == nullptr) return Invalid("%s has no certificate in PEM", label);
  return first;
}

absl::Status ReadIdentity(const ClusterOptions& options, grpc::SslCredentialsOptions& read) {
  const std::string label = "etcd-cert " + Quote(options.certificate);
  const std::string key_label = "etcd-key " + Quote(options.key);
  SYMM_ASSIGN_OR_RETURN(read.pem_cert_chain, ReadTextFile(options.certificate, label, kMaxBytes));
  SYMM_ASSIGN_OR_RETURN(const Certificate own, FirstCertificate(read.pem_cert_chain, label));
  if (X509_cmp_current_time(X509_get0_notAfter(own.get())) < 0)
    return Invalid("%s has expired", label);
  if (X509_cmp_current_time(X509_get0_notBefore(own.get())) > 0)
    return Invalid("%s is not valid yet, by this node's clock", label);

  SYMM_ASSIGN_OR_RETURN(read.pem_private_key, ReadTextFile(options.key, key_label, kMaxBytes));
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(Reader(read.pem_private_key).get(), nullptr, NoPassphrase, nullptr),
      EVP_PKEY_free);
  if (key == nullptr)
    return Invalid("%s has no private key in PEM, or only one with a passphrase", key_label);
  if (X509_check_private_key(own.get(), key.get()) != 1)
    return Invalid("%s is not the key of %s", key_label, label);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<grpc::SslCredentialsOptions> ReadCertificates(const ClusterOptions& options) {
  // gRPC would take what is left in this thread's queue for its own errors.
  const absl::Cleanup clear = ERR_clear_error;
  grpc::SslCredentialsOptions read;
  if (!options.ca.empty()) {
    const std::string label = "etcd-ca " + Quote(options.ca);
    SYMM_ASSIGN_OR_RETURN(read.pem_root_certs, ReadTextFile(options.ca, label, kMaxBytes));
    SYMM_RETURN_IF_ERROR(FirstCertificate(read.pem_root_certs, label).status());
  }
  if (!options.certificate.empty()) SYMM_RETURN_IF_ERROR(ReadIdentity(options, read));
  return read;
}

}  // namespace symm::daemon

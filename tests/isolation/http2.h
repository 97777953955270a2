// HTTP/2 frames, written by hand so that they can break any rule.
#pragma once

#include <cstdint>
#include <string>

namespace symm::test::http2 {

inline constexpr uint8_t kData = 0;
inline constexpr uint8_t kHeaders = 1;
inline constexpr uint8_t kReset = 3;
inline constexpr uint8_t kSettings = 4;
inline constexpr uint8_t kContinuation = 9;
inline constexpr uint8_t kEndStream = 1;
inline constexpr uint8_t kEndHeaders = 4;

inline std::string BigEndian(uint64_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

inline std::string Frame(uint8_t type, uint8_t flags, uint32_t stream, const std::string& payload) {
  return BigEndian(payload.size(), 3) + BigEndian(type, 1) + BigEndian(flags, 1) +
         BigEndian(stream, 4) + payload;
}

inline std::string Preface() {
  return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(kSettings, 0, 0, "");
}

// Both are under 127 bytes.
inline std::string Header(const std::string& name, const std::string& value) {
  return BigEndian(name.size(), 2) + name + BigEndian(value.size(), 1) + value;
}

inline std::string Open(uint32_t stream, const std::string& path, const std::string& more = "") {
  return Frame(kHeaders, kEndHeaders, stream,
               Header(":method", "POST") + Header(":scheme", "http") + Header(":path", path) +
                   Header(":authority", "symmd") + Header("content-type", "application/grpc") +
                   Header("te", "trailers") + more);
}

// A whole call of the daemon's service.
inline std::string Call(uint32_t stream, const std::string& method, const std::string& token,
                        const std::string& request = "") {
  return Open(stream, "/symm.v1.Daemon/" + method, Header("symm-token", token)) +
         Frame(kData, kEndStream, stream, BigEndian(request.size(), 5) + request);
}

}  // namespace symm::test::http2

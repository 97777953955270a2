#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace symm::ctl {

// Every field, under its name in the .proto file. Unlike Protobuf's own mapping, 64-bit integers
// are numbers, which is what scripts expect of a size.
std::string ToJson(const google::protobuf::Message& message, bool one_line = false);

}  // namespace symm::ctl

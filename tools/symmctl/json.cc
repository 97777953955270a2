#include "tools/symmctl/json.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

namespace symm::ctl {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Json = nlohmann::ordered_json;

// NOLINTNEXTLINE(misc-no-recursion): as deep as the messages nest.
void UnquoteIntegers(const Descriptor& type, Json& object) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (!object.contains(field.name())) continue;
    // Iterating over a scalar visits the scalar itself.
    Json& held = object[field.name()];
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_UINT64) {
      for (Json& value : held) value = std::stoull(value.get<std::string>());
    } else if (field.message_type() != nullptr && field.is_repeated()) {
      for (Json& value : held) UnquoteIntegers(*field.message_type(), value);
    } else if (field.message_type() != nullptr) {
      UnquoteIntegers(*field.message_type(), held);
    }
  }
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text, options).ok()) {
    throw std::runtime_error("the reply cannot be written as JSON");
  }
  Json object = Json::parse(text);
  UnquoteIntegers(*message.GetDescriptor(), object);
  return object.dump(2, ' ', /*ensure_ascii=*/true);
}

}  // namespace symm::ctl

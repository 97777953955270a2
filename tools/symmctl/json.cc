#include "tools/symmctl/json.h"

#include <absl/strings/str_join.h>
#include <google/protobuf/util/json_util.h>
#include <re2/re2.h>

#include <set>
#include <stdexcept>

namespace symm::ctl {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The uint64 fields of `type` and of the messages in it. No string field may share such a name.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the messages nest.
void CollectUint64Names(const Descriptor& type, std::set<std::string>& names) {
  // These hold only doubles, and contain themselves.
  if (type.well_known_type() != Descriptor::WELLKNOWNTYPE_UNSPECIFIED) return;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_UINT64) names.insert(field.name());
    if (field.message_type() != nullptr) CollectUint64Names(*field.message_type(), names);
  }
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message, bool one_line) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = !one_line;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text, options).ok()) {
    throw std::runtime_error("the reply cannot be written as JSON");
  }
  if (text.ends_with('\n')) text.pop_back();

  // No option leaves them unquoted. A quote in a string is escaped, so this matches only keys.
  std::set<std::string> names;
  CollectUint64Names(*message.GetDescriptor(), names);
  const RE2 quoted_number("(\"(?:" + absl::StrJoin(names, "|") + ")\": ?)\"(0|[1-9][0-9]*)\"");
  RE2::GlobalReplace(&text, quoted_number, "\\1\\2");
  return text;
}

}  // namespace symm::ctl

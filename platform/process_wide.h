#pragma once

namespace symm {

// The process's one object of that type, made on first use. It is never destroyed, so that the
// process may exit without cleaning up, and while its threads still use the object.
template <typename Object>
Object& ProcessWide() {
  static auto* const object = new Object;
  return *object;
}

}  // namespace symm

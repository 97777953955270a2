// Waiting without the GIL, in a way that Ctrl-C can end.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/python/common/gil.h"

namespace symm::python {

// Runs `work`, which must not touch Python. If a signal handler raises meanwhile, so does this:
// once `cancel` has ended the work or, without one, at once, leaving the work to finish alone.
void Block(std::function<void()> work, const std::function<void()>& cancel = nullptr);

// The same, for work with a result. A result that comes too late is dropped.
template <typename Work>
auto BlockFor(const Work& work, const std::function<void()>& cancel = nullptr) {
  const auto result = std::make_shared<std::optional<std::invoke_result_t<Work>>>();
  Block([result, work] { result->emplace(work()); }, cancel);
  return std::move(*result).value();  // NOLINT(bugprone-unchecked-optional-access): or Block threw.
}

}  // namespace symm::python

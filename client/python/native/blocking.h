// Waiting without the GIL, in a way that Ctrl-C can end.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <optional>

#include "client/python/common/gil.h"
#include "client/python/common/thread_pool.h"

namespace symm::python {

// RunInterruptibly, for work that does not touch Python.
inline void Block(std::function<void()> work, const std::function<void()>& cancel = nullptr) {
  const auto run_handlers = [] {
    const nanobind::gil_scoped_acquire acquired;
    if (acquired.is_valid() && PyErr_CheckSignals() != 0) throw nanobind::python_error();
  };
  RunInterruptibly(std::move(work), run_handlers, cancel);
}

// The same, for work with a result. A result that comes too late is dropped.
template <typename Work>
auto BlockFor(const Work& work, const std::function<void()>& cancel = nullptr) {
  const auto result = std::make_shared<std::optional<std::invoke_result_t<Work>>>();
  Block([result, work] { result->emplace(work()); }, cancel);
  return std::move(*result).value();  // NOLINT(bugprone-unchecked-optional-access): or Block threw.
}

}  // namespace symm::python

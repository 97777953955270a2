#pragma once

#include <Python.h>
#include <unistd.h>

namespace symm::python {

// Releases the GIL, if this thread has it.
class WithoutGil {
 public:
  WithoutGil()
      : state_(Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      if (state_ != nullptr) PyEval_RestoreThread(state_);
    } catch (...) {
      // The interpreter is exiting and has told this thread to unwind, which a destructor cannot.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace symm::python

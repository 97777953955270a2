#include "client/gemm/cublas.h"

#include <dlfcn.h>

#include "client/gemm/errors.h"
#include "platform/text.h"

namespace symm::gemm {
namespace {

// A copy that the process already has comes first: it is its framework's.
void* Open() {
  for (const char* name : {"libcublasLt.so.13", "libcublasLt.so.12"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return library;
  }
  if (void* library = dlopen("libcublasLt.so.13", RTLD_NOW)) return library;
  Throw(SYMM_ERROR_UNAVAILABLE, "products on a GPU need cuBLAS 13 on the library path: %s",
        Printable(dlerror()));
}

Cublas Load() {
  void* const library = Open();
  Cublas table;
  const auto resolve = [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) Throw(SYMM_ERROR_UNAVAILABLE, "cuBLASLt lacks %s: upgrade it", symbol);
  };
#define SYMM_RESOLVE(name) resolve(table.name, #name);
  SYMM_CUBLAS_FUNCTIONS(SYMM_RESOLVE)
#undef SYMM_RESOLVE
  return table;
}

}  // namespace

const Cublas& Cublas::Get() {
  static const Cublas kTable = Load();
  return kTable;
}

void Cublas::Check(cublasStatus_t status, const char* function) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Throw(SYMM_ERROR_SYSTEM, "%s: %s", function, cublasLtGetStatusString(status));
}

}  // namespace symm::gemm

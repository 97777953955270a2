#include "client/nccl/handover/real_nccl.h"

#include <absl/strings/match.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <vector>

#include "client/nccl/communicator/errors.h"
#include "platform/environment.h"
#include "platform/handle_table.h"
#include "platform/text.h"

namespace symm::nccl {
namespace {

// The program's is empty.
std::vector<std::string> LoadedFiles() {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

// Where the dynamic linker looks for that file's dependencies, in order.
std::vector<std::string> SearchPathOf(const std::string& file) {
  std::vector<std::string> folders;
  void* object = dlopen(file.empty() ? nullptr : file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (object == nullptr) return folders;
  if (Dl_serinfo sizes{}; dlinfo(object, RTLD_DI_SERINFOSIZE, &sizes) == 0) {
    std::vector<Dl_serinfo> storage(sizes.dls_size / sizeof(Dl_serinfo) + 1, sizes);
    if (dlinfo(object, RTLD_DI_SERINFO, storage.data()) == 0) {
      const Dl_serpath* paths = storage[0].dls_serpath;
      for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(paths[i].dls_name);
    }
  }
  dlclose(object);
  return folders;
}

// The linker would answer "libnccl.so.2" with symm's, so its search is repeated here. A folder that
// only a library's own RPATH names comes before those that the whole program has.
std::vector<std::string> Candidates() {
  std::vector<std::string> candidates;
  const std::vector<std::string> files = LoadedFiles();
  for (const std::string& file : files) {
    if (absl::StrContains(file, "/libnccl.so")) candidates.push_back(file);
  }
  const std::vector<std::string> common = SearchPathOf("");
  for (const std::string& file : files) {
    for (const std::string& folder : SearchPathOf(file)) {
      if (std::ranges::count(common, folder) == 0) candidates.push_back(folder + "/libnccl.so.2");
    }
  }
  for (const std::string& folder : common) candidates.push_back(folder + "/libnccl.so.2");
  candidates.emplace_back("libnccl.so");  // For ldconfig's folders.
  return candidates;
}

// Null, with the reason, unless it is a real NCCL.
void* OpenIfReal(const std::string& path, std::string& why_not) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    why_not = Printable(dlerror());
  } else if (dlsym(library, "symm_libnccl") != nullptr) {
    why_not = "it is symm's own";
  } else if (dlsym(library, "ncclCommSplit") == nullptr) {
    why_not = "it is not NCCL 2.18 or later";
  } else {
    return library;
  }
  if (library != nullptr) dlclose(library);
  return nullptr;
}

}  // namespace

const RealNccl& RealNccl::Load() {
  static const RealNccl* const real = [] {
    const std::optional<std::string> chosen = env::Get(env::kRealNccl);
    std::string why_not;
    for (const std::string& path : chosen.has_value() ? std::vector{*chosen} : Candidates()) {
      if (void* library = OpenIfReal(path, why_not)) return loaded_ = new RealNccl(library, path);
    }
    if (chosen.has_value()) {
      Throw(kNcclInvalidUsage, "%s is %s, but %s: set it to the path of NVIDIA's libnccl.so.2",
            env::kRealNccl, Quote(*chosen), why_not);
    }
    Throw(kNcclInvalidUsage,
          "no real NCCL was found: install it, or set %s to the path of NVIDIA's libnccl.so.2",
          env::kRealNccl);
  }();
  return *real;
}

void* RealNccl::FindAddress(const char* name) const {
  void* address = dlsym(library_, name);
  if (address == nullptr) {
    Throw(kNcclInvalidUsage, "the real NCCL, %s, has no %s: set %s to a newer one", Quote(path_),
          name, env::kRealNccl);
  }
  return address;
}

NcclResult RealNccl::Check(NcclResult result) const {
  if (result == kNcclSuccess || result == kNcclInProgress) return result;
  const std::string text = Find<const char* (*)(int)>("ncclGetErrorString")(result);
  const std::string cause = Find<const char* (*)(void*)>("ncclGetLastError")(nullptr);
  Throw(result, "in the real NCCL: %s%s%s", text, cause.empty() ? "" : ": ", cause);
}

bool IsRealHandle(const void* handle) {
  if (handle == nullptr || RealNccl::IfLoaded() == nullptr) return false;
  static const uintptr_t tag = NextHandleValue() >> 56;
  return reinterpret_cast<uintptr_t>(handle) >> 56 != tag;
}

}  // namespace symm::nccl

/* libnccl.so.2: NCCL's symbols, which load the adapter beside this file when first called.
 *
 * It is preloaded into every process of a job. Were it linked to libsymm, gRPC and Protobuf would
 * start in each of them, and their symbols would replace those of the program's own copies. */

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const NcclAdapter* adapter;
static char load_error[1024];

static void Load(void) {
  Dl_info self;
  char folder[PATH_MAX];
  char path[PATH_MAX + sizeof("/" SYMM_NCCL_ADAPTER)] = SYMM_NCCL_ADAPTER;
  if (dladdr(&once, &self) != 0 && realpath(self.dli_fname, folder) != NULL) {
    *strrchr(folder, '/') = '\0';
    (void)snprintf(path, sizeof(path), "%s/%s", folder, SYMM_NCCL_ADAPTER);
  }
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library != NULL) adapter = dlsym(library, "symm_nccl_adapter");
  if (adapter != NULL) return;
  (void)snprintf(load_error, sizeof(load_error),
                 "symm: %s; link to libnccl.so.2 where it was installed, instead of copying it",
                 dlerror());
}

static int Loaded(void) {
  pthread_once(&once, Load);
  return adapter != NULL;
}

static NcclResult Refuse(const char* function, const char* feature) {
  return Loaded() ? adapter->refuse(function, feature) : kNcclSystemError;
}

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming): NCCL's declarations. */

/* Tells this library from the real one. */
__attribute__((visibility("default"))) const int symm_libnccl = 1;

/* Profilers replace a function and call the original by its second name. */
#define EXPORT(Result, name, parameters)                                                     \
  __attribute__((visibility("default"))) Result nccl##name parameters;                       \
  __attribute__((visibility("default"), alias("nccl" #name))) Result pnccl##name parameters; \
  Result nccl##name parameters

#define FORWARD(name, parameters, arguments)                      \
  EXPORT(NcclResult, name, parameters) {                          \
    return Loaded() ? adapter->name arguments : kNcclSystemError; \
  }
SYMM_NCCL_FUNCTIONS(FORWARD)
SYMM_NCCL_FORWARDED(FORWARD)

#define FORWARD_REAL_ONLY(Result, name, feature, subject, parameters, arguments) \
  EXPORT(Result, name, parameters) {                                             \
    const Result failed = SYMM_NCCL_FAILED_##Result(kNcclSystemError);           \
    return Loaded() ? adapter->name arguments : failed;                          \
  }
SYMM_NCCL_REAL_ONLY(FORWARD_REAL_ONLY)

#define AND_CONFIG(...) (__VA_ARGS__, config)
#define AND_NULL(...) (__VA_ARGS__, NULL)
#define FORWARD_COLLECTIVE(name, parameters, arguments)                      \
  FORWARD(name, parameters, AND_NULL arguments)                              \
  EXPORT(NcclResult, name##Config, SYMM_NCCL_AND_CONFIG parameters) {        \
    return Loaded() ? adapter->name AND_CONFIG arguments : kNcclSystemError; \
  }
SYMM_NCCL_COLLECTIVES(FORWARD_COLLECTIVE)

EXPORT(NcclResult, GetVersion, (int* version)) {
  if (version == NULL) return kNcclInvalidArgument;
  *version = SYMM_NCCL_VERSION;
  return kNcclSuccess;
}

EXPORT(const char*, GetErrorString, (int result)) {
  static const char* const kTexts[] = {"no error",
                                       "unhandled cuda error",
                                       "unhandled system error",
                                       "internal error",
                                       "invalid argument",
                                       "invalid usage",
                                       "another rank died, left or aborted",
                                       "operation in progress",
                                       "timeout"};
  if (result < 0 || result > kNcclTimeout) return "unknown result code";
  if (result == kNcclSuccess || result == kNcclInProgress) return kTexts[result];
  return Loaded() ? adapter->with_cause(result, kTexts[result]) : load_error;
}

EXPORT(const char*, GetLastError, (void* comm)) {
  (void)comm;
  return Loaded() ? adapter->last_error() : load_error;
}

/* NCCL_DEBUG is read at each error, and symm has none of NCCL's parameters to print. */
EXPORT(void, ResetDebugInit, (void)) {}
EXPORT(void, ResetDebugInitInternal, (void)) {}
EXPORT(void, ParamDumpAll, (void)) {}

/* The rest look at no argument, so they declare none. */
#define REFUSED(name, feature) \
  EXPORT(NcclResult, name, (void)) { return Refuse("nccl" #name, feature); }

REFUSED(SetEncryption, "sockets to encrypt")

#define PARAMETER(name) REFUSED(Param##name, "NCCL parameters")
PARAMETER(Bind)
PARAMETER(Get)
PARAMETER(GetAllParameterKeys)
PARAMETER(GetParameter)
PARAMETER(GetStr)
PARAMETER(GetI8)
PARAMETER(GetI16)
PARAMETER(GetI32)
PARAMETER(GetI64)
PARAMETER(GetU8)
PARAMETER(GetU16)
PARAMETER(GetU32)
PARAMETER(GetU64)
/* NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming) */

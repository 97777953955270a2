// What Python's objects hold. Each keeps alive what it depends on, so that Python may drop them in
// any order.
#pragma once

#include <memory>
#include <optional>
#include <symm/symm.hpp>
#include <vector>

#include "client/python/native/arguments.h"

namespace symm::python {

class GroupObject {
 public:
  // Leaves every group, so that peers see a clean end.
  static void LeaveAll();
  static std::shared_ptr<GroupObject> Adopt(Group group);

  explicit GroupObject(Group group);
  GroupObject(const GroupObject&) = delete;
  GroupObject& operator=(const GroupObject&) = delete;
  ~GroupObject();

  // Once left, the library refuses the handle.
  const Group& get() const { return *group_; }
  int rank() const { return info_.rank; }
  int size() const { return info_.size; }
  int device() const { return info_.device; }
  // How Ctrl-C ends a wait.
  std::function<void()> Aborter() const;

 private:
  std::unique_ptr<Group> group_;
  const symm_group_info_t info_;
};

// A window, for as long as the Window or any array of it is in use.
struct SharedWindow {
  std::shared_ptr<GroupObject> group;
  Window window;
  symm_window_info_t info = window.info();
  std::shared_ptr<const void> buffer = nullptr;
};

// Python's Buffer and Window, which can be given up before they are collected.
template <typename Shared>
struct Share {
  std::shared_ptr<Shared> shared;

  const std::shared_ptr<Shared>& Live() const {
    if (shared == nullptr) Refuse("this buffer or window has been given up");
    return shared;
  }
};
using BufferObject = Share<Buffer>;
using WindowObject = Share<SharedWindow>;

// Contiguous elements in symm's memory.
struct Array {
  std::shared_ptr<const void> owner;
  std::shared_ptr<SharedWindow> window;  // Null unless it is in a window's buffer or pad.
  Location location;
  int device;
  std::byte* data;
  const ElementType* type;
  std::vector<size_t> shape;

  uint64_t count() const;
  uint64_t bytes() const { return count() * type->bytes(); }
};

class StreamObject {
 public:
  explicit StreamObject(int device) : device_(device), stream_(std::make_shared<Stream>(device)) {}
  StreamObject(const StreamObject&) = delete;
  StreamObject& operator=(const StreamObject&) = delete;
  ~StreamObject();

  int device() const { return device_; }
  symm_stream_t get() const { return stream_->get(); }
  // Until the next Synchronize.
  void Hold(std::shared_ptr<const void> memory) { held_.push_back(std::move(memory)); }
  void Synchronize(const std::function<void()>& cancel);

 private:
  const int device_;
  const std::shared_ptr<Stream> stream_;
  std::vector<std::shared_ptr<const void>> held_;
};

// From None, a Stream, an integer, or a framework's CUDA stream.
symm_stream_t ReadStream(nb::handle stream, int device);

// An array of `shape`, or of all that is left, from `offset` bytes into `whole`.
Array ViewOf(const Array& whole, nb::handle dtype, nb::handle shape, uint64_t offset);
std::vector<size_t> ReadShape(nb::handle shape, const ElementType& type);

using GroupClass = nb::class_<GroupObject>;

void BindStream(nb::module_& module);
void BindArray(nb::module_& module);
void BindMemory(nb::module_& module, GroupClass& groups);
void BindGroups(nb::module_& module, GroupClass& groups);
void BindCollectives(GroupClass& groups);
void BindSignals(GroupClass& groups);

}  // namespace symm::python

// The scenario on the C++ API. Its last argument is the device.

#include <optional>

#include "platform/environment.h"
#include "tests/failures/scenario.h"
#include "tests/support/api.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

class NativeRank final : public ScenarioRank {
 public:
  NativeRank(std::string mode, int device)
      : mode_(std::move(mode)),
        device_(device),
        group_(client_.Join({.name = env::Get(env::kGroup).value_or(""),
                             .rank = std::stoi(env::Get(env::kRank).value_or("")),
                             .size = std::stoi(env::Get(env::kWorldSize).value_or("")),
                             .device = device})) {
    if (mode_ == "graph") graph_.emplace(side_.get(), [&] { Sum(kStepElements, side_.get()); });
  }

  int rank() const { return group_.rank(); }

  void Step() override {
    if (mode_ == "eager") return Reduce(kStepElements);
    Fill();
    if (graph_.has_value()) return graph_->Replay(main_.get());
    if (device_ == kHost) return Sum(kStepElements, main_.get());
    Sum(kStepElements, side_.get());
    WaitFor(side_.get(), main_.get());
  }
  void Reduce(size_t count) override {
    Fill();
    Sum(count, device_ == kHost ? nullptr : main_.get());
  }
  // On a GPU with CUDA's own calls, which know nothing of symm.
  float Read() override {
    if (device_ == kHost) {
      main_.Synchronize();
      return *static_cast<float*>(data_.data());
    }
    float sum = 0;
    auto* const stream = static_cast<CUstream>(main_.get());
    Must(SYMM_CU(Cuda(), cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(&sum),
                 reinterpret_cast<CUdeviceptr>(data_.data()), sizeof(sum), stream));
    Must(SYMM_CU(Cuda(), cuStreamSynchronize, stream));
    return sum;
  }
  void SetTimeout(std::chrono::milliseconds timeout) override { group_.SetTimeout(timeout); }
  void Check() override { group_.Synchronize(main_.get()); }
  void Regroup() override {
    group_.SetTimeout(std::chrono::minutes(1));
    group_ = group_.Shrink({.exclude = {kFaultyRank}});
  }

 private:
  void Fill() {
    const std::vector ones(kStepElements, 1.0F);
    main_.Copy(data_.data(), ones.data(), kStepElements * sizeof(float));
    main_.Synchronize();
  }
  void Sum(size_t count, symm_stream_t stream) const {
    group_.AllReduce(data_.data(), data_.data(), count, DataType::kFloat32, Reduction::kSum,
                     stream);
  }

  const std::string mode_;
  const int device_;
  const Client client_;
  const Buffer data_ = client_.Allocate(device_, kStepElements * sizeof(float));
  const Stream main_{device_};
  const Stream side_{device_};
  Group group_;
  std::optional<Graph> graph_;
};

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  return symm::test::ScenarioMain(argv, [&](const std::string& mode) {
    return symm::test::NativeRank(mode, std::stoi(argv[4]));
  });
}

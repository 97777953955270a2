#pragma once

#include "client/python/shim/bootstrap/node_layout.h"
#include "client/python/shim/process_group/network.h"
#include "client/python/shim/process_group/strategy.h"

namespace symm::shim {

// Collectives over nodes with equally many ranks: symm within each node, and a network along each
// rail, which is the ranks with the same place in theirs. A rank takes only its own share of a
// message onto its rail, so all of a node's links carry it together, and once.
class Hierarchy final : public Strategy {
 public:
  struct Networks {
    std::shared_ptr<Network> world;
    std::shared_ptr<Network> rail;
    std::shared_ptr<Network> barriers;  // Along the rail, in an order of their own.
  };

  Hierarchy(DomainPtr domain, NodeLayout layout, Networks networks);

  void AllReduce(const Group& group, symm_stream_t stream, const Elements& elements,
                 const at::Tensor& tensor, const CallOptions& how) override;
  void AllGather(const Group& group, symm_stream_t stream, const Elements& elements,
                 const at::Tensor& from, const at::Tensor& to, const CallOptions& how) override;
  void ReduceScatter(const Group& group, symm_stream_t stream, const Elements& elements,
                     const at::Tensor& from, const at::Tensor& to, const CallOptions& how) override;
  void FinishBarrier(const Group& group) override;

 private:
  // If `stages` fails, it ends the waits of this node's ranks and of this rail's.
  void FailTogether(const std::function<void()>& stages) const;
  BackendPtr RailFor(c10::Device device) const;
  // Reduces `parts` along the rail. `own` is all of it, or gets this node's row.
  void ReduceOnRail(const Group& group, Reduction reduction, const at::Tensor& parts,
                    const at::Tensor& own) const;
  // Copies between rows in the ranks' order, and rows by place and then by node.
  void Rearrange(const at::Tensor& by_rank, const at::Tensor& by_place, bool to_ranks) const;

  const DomainPtr domain_;
  const NodeLayout layout_;
  const int64_t nodes_ = std::ssize(layout_.nodes());
  const int64_t places_ = std::ssize(layout_.neighbours());
  bool in_blocks_ = true;  // Whether each node's ranks follow each other.
  const Networks networks_;
};

}  // namespace symm::shim

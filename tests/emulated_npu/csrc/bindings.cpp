// The `hccl` backend, which is gloo on the device's memory, and the Python module.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <pybind11/stl.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/utils/pybind.h>

#include <map>
#include <set>

#include "emu.h"

namespace emu {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;
using c10d::ReduceOp;

struct Finished final : c10d::Work {
  explicit Finished(Tensors outputs) : outputs_(std::move(outputs)) { finish(); }
  Tensors result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }
  Tensors outputs_;
};

// What it leaves out, such as gather, raises an error.
class Hccl final : public c10d::Backend {
 public:
  explicit Hccl(c10::intrusive_ptr<c10d::Backend> gloo) : Backend(gloo->getRank(), gloo->getSize()), gloo_(std::move(gloo)) {}
  const std::string getBackendName() const override { return "hccl"; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return 0; }

  Work broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    auto host = admit("broadcast", tensors);
    return done(gloo_->broadcast(host, options), tensors);
  }
  Work allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    for (auto& host : admit("all_reduce", tensors)) reduce_on_host("all_reduce", host, options.reduceOp);
    return done({}, tensors);
  }
  Work allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override { return allreduce(tensors, options); }
  Work allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    auto from = admit("all_gather", inputs);
    std::vector<Tensors> to = {admit("all_gather", outputs.at(0))};
    return done(gloo_->allgather(to, from, options), outputs[0]);
  }
  Work _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) override {
    TORCH_CHECK(output.dtype() == input.dtype(), "output tensor must have the same type as input tensor");
    TORCH_CHECK(output.numel() == input.numel() * size_, "output tensor size must be equal to world_size times input tensor size");
    auto host = admit("all_gather_into_tensor", {output, input});
    auto to = host[0].view(-1), from = host[1].reshape(-1).clone();
    return done(gloo_->_allgather_base(to, from, options), {output});
  }
  Work allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    for (size_t at = 0; at < inputs.size(); ++at) _allgather_base(outputs[at], inputs[at], options);
    return done({}, outputs);
  }
  Work _reduce_scatter_base(Tensor& output, Tensor& input, const c10d::ReduceScatterOptions& options) override {
    TORCH_CHECK(output.dtype() == input.dtype(), "input tensor must be the same type as the output tensor");
    TORCH_CHECK(input.numel() == output.numel() * size_, "input tensor must be the same size as output size times world size");
    auto host = admit("reduce_scatter_tensor", {output, input});
    auto whole = host[1].reshape({size_, output.numel()}).clone();
    reduce_on_host("reduce_scatter_tensor", whole, options.reduceOp);
    host[0].copy_(whole[rank_].view_as(host[0]));
    return done({}, {output});
  }
  Work reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) override {
    for (size_t at = 0; at < inputs.size(); ++at) _reduce_scatter_base(outputs[at], inputs[at], options);
    return done({}, outputs);
  }
  Work scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) override {
    auto to = admit("scatter", outputs);
    std::vector<Tensors> from;
    for (auto& each : inputs) from.push_back(admit("scatter", each));
    return done(gloo_->scatter(to, from, options), outputs);
  }
  Work alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_sizes, std::vector<int64_t>& input_sizes,
                     const c10d::AllToAllOptions& options) override {
    auto host = admit("all_to_all_single", {output, input});
    return done(gloo_->alltoall_base(host[0], host[1], output_sizes, input_sizes, options), {output});
  }
  Work alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions&) override {
    auto to = admit("all_to_all", outputs), from = admit("all_to_all", inputs);
    for (int root = 0; root < size_; ++root) {
      Tensors part = {to[root]};
      auto parts = root == rank_ ? std::vector<Tensors>{from} : std::vector<Tensors>{};
      c10d::ScatterOptions options;
      options.rootRank = root;
      gloo_->scatter(part, parts, options)->wait();
    }
    return done({}, outputs);
  }
  Work send(Tensors& tensors, int peer, int tag) override {
    auto host = admit("send", tensors, /*everyone=*/false);
    return gloo_->send(host, peer, tag);
  }
  Work recv(Tensors& tensors, int peer, int tag) override {
    auto host = admit("recv", tensors, /*everyone=*/false);
    return gloo_->recv(host, peer, tag);
  }
  Work barrier(const c10d::BarrierOptions&) override {
    note("collective\tbarrier\t");
    synchronize();
    return done(gloo_->barrier(), {});
  }

 private:
  static Work done(const Work& work, Tensors outputs) {
    if (work) work->wait();
    return c10::make_intrusive<Finished>(std::move(outputs));
  }

  Tensors admit(const std::string& name, const Tensors& tensors, bool everyone = true) {
    Tensors host;
    for (const auto& tensor : tensors) {
      TORCH_CHECK(tensor.device().type() == NPU, "Tensors must be NPU and dense");
      TORCH_CHECK(tensor.is_non_overlapping_and_dense(), "Tensors must be contiguous");
      if (everyone && !device_) connect(tensor.device());
      TORCH_CHECK(!device_ || *device_ == tensor.device(), "This rank has used ", *device_, " in this group, and now uses ", tensor.device());
      note(c10::str("collective\t", name, "\t", tensor.scalar_type(), tensor.numel() ? "" : " empty"));
      host.push_back(on_host(tensor));
    }
    // The whole tensor that is gathered, reduced or sent, whatever the number of ranks. A gather's or a scatter's part is in it.
    int64_t all = 0, largest = 0;
    for (const auto& tensor : tensors) all += tensor.nbytes(), largest = std::max<int64_t>(largest, tensor.nbytes());
    counts.collective_bytes += name == "all_gather_into_tensor" || name == "reduce_scatter_tensor" ? largest : all;
    return host;
  }

  // HCCL does not start if two ranks are on one die. All of the emulator's ranks count as one node's.
  void connect(c10::Device device) {
    auto mine = at::full({1}, visible_dies().at(device.index()), at::kLong), all = at::empty({size_}, at::kLong);
    gloo_->_allgather_base(all, mine)->wait();
    std::set<int64_t> dies(all.data_ptr<int64_t>(), all.data_ptr<int64_t>() + size_);
    TORCH_CHECK(int(dies.size()) == size_, "HCCL: ", size_, " ranks are on only ", dies.size(), " dies");
    device_ = device;
  }

  void reduce_on_host(const std::string& name, Tensor& host, const ReduceOp& op) {
    static const char* names[] = {"SUM", "AVG", "PRODUCT", "MIN", "MAX"};
    TORCH_CHECK(op.op_ <= ReduceOp::MAX, "Cannot use this ReduceOp with HCCL");
    TORCH_CHECK(host.scalar_type() != at::kDouble, "HCCL ", name, ": Unsupported data type at::kDouble");
    note(c10::str("collective\t", name, " ", names[op.op_], "\t", host.scalar_type()));
    Tensors one = {host};
    c10d::AllreduceOptions options;
    options.reduceOp = op.op_ == ReduceOp::AVG ? ReduceOp::SUM : op.op_;
    gloo_->allreduce(one, options)->wait();
    if (op.op_ == ReduceOp::AVG) host.div_(size_);
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::optional<c10::Device> device_;
};

}  // namespace
}  // namespace emu

PYBIND11_MODULE(_emulated_npu, module) {
  emu::register_kernels();
  module.def("visible_dies", emu::visible_dies);
  module.def("current_device", [] { return int(emu::current_device()); });
  module.def("set_device", [](int index) { emu::set_device(index); });
  module.def("default_generator", [](int index) { return emu::default_generator(index); });
  module.def("on_host", emu::on_host);
  module.def("note", emu::note);
  module.def("counts", [] {
    const auto& all = emu::counts;
    return std::map<std::string, int64_t>{{"waits", all.waits}, {"to_device_bytes", all.to_device_bytes}, {"to_host_bytes", all.to_host_bytes},
                                          {"collective_bytes", all.collective_bytes}, {"operators", all.operators}};
  });
  module.def("count_operator", [] { ++emu::counts.operators; });
  // The result of a fused operator, which has not really crossed from the host.
  module.def("as_computed", [](const at::Tensor& host, c10::Device device) {
    auto result = at::empty(host.sizes(), host.options().device(device));
    emu::on_host(result).copy_(host);
    return result;
  });
  module.def("hccl_over", [](c10::intrusive_ptr<c10d::Backend> gloo) -> c10::intrusive_ptr<c10d::Backend> {
    return c10::make_intrusive<emu::Hccl>(std::move(gloo));
  });
}

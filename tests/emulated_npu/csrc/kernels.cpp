// Every operator runs its CPU kernel on the device's own memory, once its operands have passed the device's checks.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cstring>
#include <mutex>
#include <set>

#include "emu.h"

namespace emu {
namespace {

using at::Tensor;
using c10::DispatchKey;

bool on_device(const Tensor& tensor) { return tensor.defined() && tensor.device().type() == NPU; }

// A tensor laid out like `like`, over `storage`.
Tensor over(c10::Storage storage, const Tensor& like) {
  auto key = storage.device_type() == NPU ? DispatchKey::PrivateUse1 : DispatchKey::CPU;
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

c10::Storage borrowed(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), c10::DataPtr(storage.mutable_data(), c10::kCPU),
          c10::GetDefaultCPUAllocator(), /*resizable=*/true};
}

void require_memory(const Tensor& tensor) {
  TORCH_CHECK(!tensor.numel() || tensor.storage().nbytes(), "An npu tensor of shape ", tensor.sizes(), " is used after its storage was freed");
}

// One call: the operands' twins on the host, and the way back.
class Call {
 public:
  explicit Call(const c10::FunctionSchema& schema) : schema_(schema) {}

  void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    const auto& arguments = schema_.arguments();
    auto values = stack->end() - arguments.size();
    for (size_t at = 0; at < arguments.size(); ++at) values[at] = lower(values[at], arguments[at]);
    auto device = indexed(device_);
    for (size_t at = 0; at < arguments.size(); ++at)
      if (arguments[at].name() == "generator")
        values[at] = next_draw(values[at].isNone() ? default_generator(device.index()) : values[at].toGenerator());
    note("op\t" + c10::toString(schema_.operator_name()) + "\t" + c10::Join(" ", traits_));

    if (multiplies_in_float32()) {
      convert(values, stack->end(), at::kBFloat16, at::kFloat);
      op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
      convert(stack->end() - schema_.returns().size(), stack->end(), at::kFloat, at::kBFloat16);
    } else {
      op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
    }

    // An `out` may have been resized.
    for (auto& [ours, host] : storages_)
      if (host.data() != ours.data()) {
        ours.set_data_ptr_noswap(adopt(host, ours.device()));
        ours.set_nbytes(host.nbytes());
      }
    for (auto& [ours, host] : written_)
      if (ours.sizes() != host.sizes() || ours.strides() != host.strides())
        ours.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    for (auto value = stack->end() - schema_.returns().size(); value != stack->end(); ++value) *value = raise(*value, device);
  }

 private:
  template <typename Change>
  static c10::IValue each_tensor(const c10::IValue& value, Change change) {
    if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
    if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
    auto list = value.toList().copy();
    for (size_t at = 0; at < list.size(); ++at) list.set(at, each_tensor(list.get(at), change));
    return list;
  }

  // The device sums bfloat16 products in float32 and rounds once. Most CPUs are also far faster that way.
  bool multiplies_in_float32() const {
    static const std::set<std::string> products = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::convolution"};
    return products.count(c10::toString(schema_.operator_name())) && traits_ == std::set<std::string>{"BFloat16"};
  }

  static void convert(torch::jit::Stack::iterator first, torch::jit::Stack::iterator last, at::ScalarType from, at::ScalarType to) {
    at::AutoDispatchBelowADInplaceOrView plain;
    for (; first != last; ++first)
      *first = each_tensor(*first, [&](const Tensor& tensor) { return tensor.scalar_type() == from ? tensor.to(to) : tensor; });
  }

  c10::IValue lower(const c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice() && value.toDevice().type() == NPU) return meet(indexed(value.toDevice()), argument), c10::Device(c10::kCPU);
    bool writes = argument.alias_info() && argument.alias_info()->isWrite();
    return each_tensor(value, [&](const Tensor& tensor) -> c10::IValue {
      if (!on_device(tensor)) return admit(tensor, argument, writes), tensor;
      meet(tensor.device(), argument);
      if (schema_.name() != "aten::resize_") require_memory(tensor);
      traits_.insert(c10::toString(tensor.scalar_type()));
      if (!tensor.numel() && !writes) traits_.insert("empty");
      auto host = over(twin(tensor.storage()), tensor);
      if (writes) written_.emplace_back(tensor, host);
      return host;
    });
  }

  // A host tensor may be a scalar that is only read, or an index of `tensor[...]`.
  void admit(const Tensor& tensor, const c10::Argument& argument, bool writes) {
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
    bool index = argument.name() == "indices" && argument.type()->kind() == c10::TypeKind::ListType;
    TORCH_CHECK(tensor.is_cpu() && !writes && (index || tensor.dim() == 0),
                "Expected all tensors to be on the same device, but found at least two devices, npu and ", tensor.device(),
                "! (argument ", argument.name(), " of ", schema_.operator_name(), ")");
    traits_.insert("host:" + argument.name());
  }

  void meet(c10::Device device, const c10::Argument& argument) {
    TORCH_CHECK(!device_ || *device_ == device, "Expected all tensors to be on the same device, but found at least two devices, ",
                *device_, " and ", device, "! (argument ", argument.name(), " of ", schema_.operator_name(), ")");
    device_ = device;
  }

  // Operands that share memory still do, so the kernel's checks for overlap hold.
  c10::Storage twin(const c10::Storage& storage) {
    for (auto& [ours, host] : storages_)
      if (ours.is_alias_of(storage)) return host;
    return storages_.emplace_back(storage, borrowed(storage)).second;
  }

  c10::IValue raise(const c10::IValue& value, c10::Device device) {
    return each_tensor(value, [&](const Tensor& result) -> c10::IValue {
      for (auto& [ours, host] : written_)
        if (host.is_same(result)) return ours;
      for (auto& [ours, host] : storages_)
        if (host.is_alias_of(result.storage())) return over(ours, result);
      c10::Storage fresh(c10::Storage::use_byte_size_t(), result.storage().nbytes(), adopt(result.storage(), device), allocator(), true);
      return over(storages_.emplace_back(fresh, result.storage()).first, result);
    });
  }

  const c10::FunctionSchema& schema_;
  std::optional<c10::Device> device_;
  std::set<std::string> traits_;
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
  std::vector<std::pair<Tensor, Tensor>> written_;
};

// A mask has to be counted before it can index, and an index on the host has to be copied.
bool has_awkward_index(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
  const auto& arguments = schema.arguments();
  if (arguments.size() < 2 || arguments[1].name() != "indices") return false;
  const auto& indices = *(stack.end() - arguments.size() + 1);
  if (!indices.isList()) return false;
  for (const auto& index : indices.toListRef())
    if (index.isTensor() && index.toTensor().defined() && (index.toTensor().is_cpu() || index.toTensor().scalar_type() == at::kBool)) return true;
  return false;
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // These hand the host a value or a size, so they wait for the device.
  static const std::set<std::string> waiting = {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal", "aten::masked_select",
                                                "aten::_unique2", "aten::unique_consecutive", "aten::repeat_interleave", "aten::bincount"};
  if (waiting.count(op.schema().name()) || has_awkward_index(op.schema(), *stack)) synchronize();
  ++counts.operators;
  Call(op.schema()).run(op, stack);
}

Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>, std::optional<at::Device> device,
             std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  c10::DeviceGuard guard(indexed(device));
  return at::detail::empty_generic(size, allocator(), c10::DispatchKeySet(DispatchKey::PrivateUse1), c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                     std::optional<at::Device> device, std::optional<bool>) {
  c10::DeviceGuard guard(indexed(device));
  return at::detail::empty_strided_generic(size, stride, allocator(), c10::DispatchKeySet(DispatchKey::PrivateUse1), c10::dtype_or_default(dtype));
}

struct LateCopies {
  std::mutex lock;
  std::vector<std::pair<Tensor, Tensor>> waiting;
}& late = *new LateCopies;

// A non-blocking copy to pinned memory arrives only when something waits for the device. Until then it reads as NaN.
Tensor copy_from(const Tensor& source, const Tensor& target, bool non_blocking) {
  static const bool copies_are_late = option("EMU_NPU_LATE_COPIES");
  note(c10::str("copy\t", source.device().type(), ">", target.device().type(), non_blocking ? " non_blocking" : "", "\t",
                source.scalar_type(), " ", target.scalar_type()));
  at::AutoDispatchBelowADInplaceOrView plain;
  auto from = on_host(source), to = on_host(target);
  if (source.is_cpu()) counts.to_device_bytes += target.nbytes();
  else if (target.is_cpu()) counts.to_host_bytes += source.nbytes();
  else ++counts.operators;
  if (copies_are_late && non_blocking && target.is_cpu() && target.numel() && is_pinned(target.const_data_ptr()) &&
      target.is_non_overlapping_and_dense()) {
    std::memset(to.mutable_data_ptr(), 0xFF, to.nbytes());
    std::lock_guard guard(late.lock);
    late.waiting.emplace_back(over(to.storage(), to), from.clone());
    return target;
  }
  if (source.is_cpu() || target.is_cpu()) {
    // Only a copy from or to pinned memory can be queued.
    bool queued = !target.numel() || (non_blocking && is_pinned((source.is_cpu() ? source : target).const_data_ptr()));
    queued ? finish_copies() : synchronize();
  }
  to.copy_(from);
  return target;
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& target) { return copy_from(source, target.resize_(source.sizes()), false); }

Tensor& set_storage(Tensor& self, c10::Storage storage, int64_t offset, c10::IntArrayRef size, c10::IntArrayRef stride) {
  c10::DeviceGuard guard(self.device());
  return at::native::set_storage_cpu_(self, std::move(storage), offset, size, stride);
}

Tensor& set_nothing(Tensor& self) { return self.set_(self.new_empty({0})); }

// Lets `weight.data = weight.data.to(...)` cross between host and device, as torch_npu does.
bool can_swap_data(const Tensor& self, const Tensor& other) {
  auto dense = [](const Tensor& tensor) { return tensor.key_set().has(DispatchKey::CPU) || tensor.key_set().has(DispatchKey::PrivateUse1); };
  return self.key_set() == other.key_set() || (dense(self) && dense(other));
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("set_", set_nothing);
  m.impl("set_.source_Tensor", at::native::set_tensor_);
  m.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, c10::Storage)>(at::native::set_));
  m.impl("set_.source_Storage_storage_offset", set_storage);
  m.impl("is_set_to", at::native::is_set_to);
  m.impl("record_stream", [](Tensor&, c10::Stream) {});
  m.impl("_has_compatible_shallow_copy_type", can_swap_data);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { m.impl("_has_compatible_shallow_copy_type", can_swap_data); }

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>()); }

}  // namespace

// With a kernel of its own for each, the log names an operator as it was called, and not by its `out` form.
void register_kernels() {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::PrivateUse1, __FILE__, __LINE__);
  // Their generic kernels would ask for a vendor's library.
  const std::set<std::string> whole = {"aten::convolution", "aten::_convolution", "aten::convolution_backward"};
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findOp(name);
    if (name.name.rfind("aten::", 0) || !op->hasSchema() || op->hasKernelForDispatchKey(DispatchKey::PrivateUse1)) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::CPU) || whole.count(c10::toString(name)))
      library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
}

Tensor on_host(const Tensor& tensor) {
  if (!on_device(tensor)) return tensor;
  require_memory(tensor);
  const auto& storage = tensor.storage();
  c10::DataPtr keeping(storage.mutable_data(), new c10::Storage(storage), [](void* kept) { delete static_cast<c10::Storage*>(kept); }, c10::kCPU);
  return over({c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(keeping)}, tensor);
}

void synchronize() {
  ++counts.waits;
  finish_copies();
}

void finish_copies() {
  std::vector<std::pair<Tensor, Tensor>> arriving;
  {
    std::lock_guard guard(late.lock);
    arriving.swap(late.waiting);
  }
  at::AutoDispatchBelowADInplaceOrView plain;
  for (auto& [to, from] : arriving) to.copy_(from);
}

}  // namespace emu

// Float convolutions and matrix products on oneDNN 2 or 3. Never integers: without VNNI its int8
// convolution saturates 16-bit intermediate sums.

#include <algorithm>
#include <unordered_map>

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "graph/numbers.h"
#include "graph/ops/product.h"
#include "graph/ops/window.h"
#include "npuscope/graph/error.h"
#include "runtime/cpu/kernels.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace npuscope::cpu {
namespace {

using dnnl::memory;

#ifdef _OPENMP
void run_on_openmp(const Workers::Job& job, int threads) {
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (std::int64_t task = 0; task < job.tasks; ++task)
    job.call(job.context, task, omp_get_thread_num());
}

/// Sets OpenMP's thread count for the calling thread, while it lives.
class ThreadScope {
 public:
  explicit ThreadScope(Workers& workers) : before_(omp_get_max_threads()) {
    omp_set_num_threads(workers.threads());
    workers.borrow_threads(run_on_openmp);
  }
  ~ThreadScope() { omp_set_num_threads(before_); }

 private:
  int before_;
};
#else
struct ThreadScope {
  explicit ThreadScope(Workers&) {}
};
#endif

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::desc dense(const Shape& shape) {
  return {memory::dims(shape), memory::data_type::f32, memory::dims(row_major_strides(shape))};
}

memory::desc any_layout(const Shape& shape) {
  return {memory::dims(shape), memory::data_type::f32, memory::format_tag::any};
}

dnnl::convolution_forward::primitive_desc describe_conv(const OpView& view, const Shape& weights) {
  memory::dims strides;
  memory::dims gaps;
  memory::dims before;
  memory::dims after;
  for (const WindowAxis& axis : conv_shape(view).window) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad_begin);
    after.push_back(axis.pad_end);
  }
  const auto make = [&](const auto&... settings) {
    const memory::desc bias = view.op.has_input(2) ? dense(view.shape(2)) : memory::desc();
#if DNNL_VERSION_MAJOR >= 3
    return dnnl::convolution_forward::primitive_desc(
        engine(), settings..., bias, any_layout(view.output().shape), strides, gaps, before, after);
#else
    return dnnl::convolution_forward::primitive_desc(
        {settings..., bias, any_layout(view.output().shape), strides, gaps, before, after},
        engine());
#endif
  };
  return make(dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
              any_layout(view.shape()), any_layout(weights));
}

/// A feature map in our layout, and in the one that the convolution prefers.
struct Converted {
  memory ours;
  memory theirs;
  dnnl::reorder reorder;  ///< Empty if the two are the same.

  Converted(const Shape& shape, const memory::desc& preferred, bool inwards)
      : ours(dense(shape), engine(), nullptr), theirs(ours) {
    if (preferred == dense(shape)) return;
    theirs = memory(preferred, engine(), nullptr);
    reorder = inwards ? dnnl::reorder(ours, theirs) : dnnl::reorder(theirs, ours);
  }

  std::int64_t staged_bytes() const {
    return reorder ? round_up(static_cast<std::int64_t>(theirs.get_desc().get_size()),
                              HostBuffer::alignment)
                   : 0;
  }

  void bind(const void* data, std::byte* staging) const {
    ours.set_data_handle(const_cast<void*>(data));
    if (reorder) theirs.set_data_handle(staging);
  }
};

class Convolution {
 public:
  Convolution(const OpView& view, Workers& workers, const Shape& weights)
      : workers_(workers),
        stream_(engine()),
        description_(describe_conv(view, weights)),
        primitive_(description_),
        input_(view.shape(), description_.src_desc(), true),
        output_(view.output().shape, description_.dst_desc(), false) {
    const auto constant = [&](std::size_t index, const Shape& shape) {
      const std::byte* data = view.network.value(view.op.inputs[index]).constant->bytes().data();
      return memory(dense(shape), engine(), const_cast<std::byte*>(data));
    };
    memory plain = constant(1, weights);
    memory packed(description_.weights_desc(), engine());
    dnnl::reorder(plain, packed).execute(stream_, plain, packed);
    stream_.wait();
    arguments_ = {
        {DNNL_ARG_SRC, input_.theirs}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, output_.theirs}};
    if (view.op.has_input(2)) arguments_[DNNL_ARG_BIAS] = constant(2, view.shape(2));
    workers.reserve_staging(input_.staged_bytes() + output_.staged_bytes());
  }

  void operator()(const Operands& operands) {
    const ThreadScope scope(workers_);
    input_.bind(operands.inputs[0], workers_.staging<std::byte>());
    output_.bind(operands.outputs[0], workers_.staging<std::byte>() + input_.staged_bytes());
    if (input_.reorder) input_.reorder.execute(stream_, input_.ours, input_.theirs);
    primitive_.execute(stream_, arguments_);
    if (output_.reorder) output_.reorder.execute(stream_, output_.theirs, output_.ours);
    stream_.wait();
  }

 private:
  Workers& workers_;
  dnnl::stream stream_;
  dnnl::convolution_forward::primitive_desc description_;
  dnnl::convolution_forward primitive_;
  Converted input_;
  Converted output_;
  std::unordered_map<int, memory> arguments_;
};

Kernel make_conv(const OpView& view, Workers& workers) {
  if (!view.is_constant(1) || (view.op.has_input(2) && !view.is_constant(2))) return {};
  Shape weights = view.shape(1);
  if (const std::int64_t groups = view.op.get_int("group", 1); groups > 1) {
    weights[0] /= groups;
    weights.insert(weights.begin(), groups);
  }
  try {
    const ThreadScope scope(workers);
    return Convolution(view, workers, weights);
  } catch (const dnnl::error&) {
    return {};  // A form that oneDNN lacks.
  }
}

Kernel make_matmul(const OpView& view, Workers& workers) {
  MatMulShape shape = matmul_shape(view);
  if (shape.depth == 0) return {};
  if (element_count(shape.right_batch) == 1) {
    shape.rows *= element_count(shape.batch);
    shape.batch.clear();
  }
  return [&workers, shape](const Operands& operands) {
    const ThreadScope scope(workers);
    const std::int64_t matrices = element_count(shape.batch);
    const float* bias = operands.in(2);
    for (std::int64_t row = 0; bias != nullptr && row < matrices * shape.rows; ++row) {
      std::copy_n(bias, shape.columns, operands.out() + row * shape.columns);
    }
    for (std::int64_t i = 0; i < matrices; ++i) {
      const dnnl_status_t status =
          dnnl_sgemm('N', shape.transposed ? 'T' : 'N', shape.rows, shape.columns, shape.depth, 1,
                     operands.in(0) + shape.left_matrix(i) * shape.rows * shape.depth, shape.depth,
                     operands.in(1) + shape.right_matrix(i) * shape.depth * shape.columns,
                     shape.transposed ? shape.depth : shape.columns, bias != nullptr ? 1 : 0,
                     operands.out() + i * shape.rows * shape.columns, shape.columns);
      if (status != dnnl_success) throw DeviceError("oneDNN failed to multiply two matrices");
    }
  };
}

}  // namespace

Kernel make_onednn_kernel(const OpView& view, Workers& workers) {
  if (view.op.type == "Conv") return make_conv(view, workers);
  return view.op.type == "MatMul" ? make_matmul(view, workers) : Kernel();
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace npuscope::cpu

#include "tests/support/networks.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "npuscope/devices/devices.h"
#include "npuscope/runtime/calibration.h"

namespace npuscope::test {

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
}

float Random::real(float low, float high) {
  return low + (high - low) * static_cast<float>(engine_() >> 40) * 0x1p-24F;
}

Floats Random::reals(std::int64_t count, float low, float high) {
  Floats values(count);
  for (float& value : values) value = real(low, high);
  return values;
}

Net::Net(std::uint64_t seed)
    : network_{.name = "net", .ops = {{.type = "Input", .kind = OpKind::io}}},
      builder_(network_),
      random_(seed) {}

ValueId Net::input(Shape shape, DType dtype) {
  const ValueId id =
      builder_.add_value(fmt::format("x{}", network_.inputs().size()), {dtype, std::move(shape)});
  network_.ops.front().outputs.push_back(id);
  return id;
}

ValueId Net::weights(const Shape& shape, float size) {
  return constant(shape, random_.reals(element_count(shape), -size, size));
}

std::vector<ValueId> Net::ops(std::string type, std::vector<ValueId> inputs, Attributes attributes,
                              std::size_t count) {
  const int id = builder_.new_op_id();
  const std::string name = fmt::format("{}_{}", type, id);
  return builder_.append({id,
                          std::move(type),
                          name,
                          OpKind::cpu,
                          std::move(inputs),
                          {},
                          std::move(attributes),
                          {{id, name}}},
                         count);
}

ValueId Net::op(std::string type, std::vector<ValueId> inputs, Attributes attributes) {
  return ops(std::move(type), std::move(inputs), std::move(attributes), 1)[0];
}

ValueId Net::conv(ValueId x, std::int64_t filters, std::int64_t kernel, std::int64_t groups) {
  const std::int64_t channels = shape(x)[1] / groups;
  const float size = std::sqrt(3.0F / static_cast<float>(channels * kernel * kernel));
  const ValueId w = weights({filters, channels, kernel, kernel}, size);
  return op("Conv", {x, w, weights({filters}, 0.2F)},
            {{"pads", Ints(4, kernel / 2)}, {"group", groups}});
}

ValueId Net::activation(const std::string& type, ValueId x) {
  if (type == "Relu6") return op("Clip", {x}, {{"min", 0.0F}, {"max", 6.0F}});
  return type == "SiLU" ? op("Mul", {x, op("Sigmoid", {x})}) : op(type, {x});
}

ValueId Net::inverted_residuals(ValueId x, std::int64_t channels, const std::string& type) {
  x = conv(x, 5);
  for (const std::int64_t kernel : {3, 5}) {
    const ValueId wide =
        activation(type, conv(activation(type, conv(x, channels, 1)), channels, kernel, channels));
    const ValueId mean = op("ReduceMean", {wide}, {{"axes", Ints{2, 3}}});
    x = op("Add", {conv(op("Mul", {wide, op("Sigmoid", {conv(mean, channels, 1)})}), 5, 1), x});
  }
  return conv(x, 4, 1);
}

ValueId Net::rounded(ValueId x, float scale, std::uint8_t zero_point) {
  const ValueId s = scalar(scale);
  const ValueId z = constant<std::uint8_t>({}, {zero_point});
  return op("DequantizeLinear", {op("QuantizeLinear", {x, s, z}), s, z});
}

Network Net::finish(std::vector<ValueId> outputs) const {
  Network network = network_;
  Strings names;
  for (std::size_t i = 0; i < outputs.size(); ++i) names.push_back(fmt::format("y{}", i));
  network.ops.push_back({network.ops.back().id + 1,
                         "Output",
                         "",
                         OpKind::io,
                         std::move(outputs),
                         {},
                         {{"names", names}}});
  validate(network);
  return network;
}

std::vector<Tensor> random_inputs(const Network& network, std::uint64_t seed) {
  Random random(seed);
  std::vector<Tensor> inputs;
  for (const ValueId id : network.inputs()) {
    Tensor& tensor = inputs.emplace_back(network.type(id));
    if (tensor.type().dtype == DType::float32) {
      for (float& value : tensor.values<float>()) value = random.real(-1, 1);
    } else {
      for (std::byte& byte : tensor.bytes()) byte = static_cast<std::byte>(random.between(0, 255));
    }
  }
  return inputs;
}

CalibrationData random_calibration(const Network& network, int count) {
  std::vector<std::vector<Tensor>> frames;
  for (int seed = 1; seed <= count; ++seed) frames.push_back(random_inputs(network, seed));
  return calibration_data(frames, open_device("host://"));
}

Network compiled(const Network& network, Stage stage, CompileOptions options) {
  options.evaluate = evaluate;
  if (!options.calibrate)
    options.calibrate = calibrate_on({random_inputs(network, 1), random_inputs(network, 2)});
  return compile(network, stage, options);
}

std::vector<Tensor> run(const Network& network, const std::vector<Tensor>& inputs, int threads) {
  return Session(network, {open_device("host://")}, {.threads = threads}).forward(inputs);
}

std::string outline(const Network& network) {
  Strings words;
  for (const Op& op : network.ops) {
    Strings parts;
    for (const Op& part : op.body) parts.push_back(part.type);
    words.push_back(parts.empty() ? op.type : fmt::format("[{}]", fmt::join(parts, " ")));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

const Op& find_op(const Network& network, std::string_view type) {
  for (const Op& op : network.ops) {
    if (op.type == type) return op;
    for (const Op& part : op.body) {
      if (part.type == type) return part;
    }
  }
  throw std::runtime_error(fmt::format("no {} in {}", type, outline(network)));
}

bool same_bytes(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return std::ranges::equal(x.bytes(), y.bytes());
  });
}

double cosine(const Floats& a, const Floats& b) {
  double ab = 0;
  double aa = 0;
  double bb = 0;
  for (std::size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    ab += static_cast<double>(a.at(i)) * b.at(i);
    aa += static_cast<double>(a[i]) * a[i];
    bb += static_cast<double>(b[i]) * b[i];
  }
  return ab / std::sqrt(aa * bb);
}

double relative_error(const Floats& actual, const Floats& expected) {
  double largest = 0;
  for (std::size_t i = 0; i < std::max(actual.size(), expected.size()); ++i) {
    const double difference = std::fabs(actual.at(i) - expected.at(i));
    if (std::isnan(difference)) return difference;
    largest = std::max(largest, difference);
  }
  const auto [low, high] = std::ranges::minmax(expected);
  return largest / (high - low);
}

Tensor tensor_of(const Value& constant) {
  return make_tensor(constant.type, constant.type.dtype, constant.constant->bytes());
}

}  // namespace npuscope::test

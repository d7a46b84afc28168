#include "harness/cli/network_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "graph/memory_plan.h"
#include "graph/utf8.h"
#include "harness/report/table.h"
#include "npuscope/passes/compile.h"

namespace npuscope::cli {
namespace {

std::uint64_t weight_bytes(const Network& network) {
  std::uint64_t bytes = 0;
  for (const Value& value : network.values)
    bytes += value.constant ? value.constant->size_bytes() : 0;
  return bytes;
}

std::string cpu_reason(const Op& op) {
  const auto tag = op.tags.find(cpu_reason_tag);
  return tag == op.tags.end() ? "" : tag->second;
}

Strings body_types(const Op& op) {
  Strings types;
  for (const Op& part : op.body) types.push_back(part.type);
  return types;
}

Json ends_json(const Network& network, const std::vector<ValueId>& ids, const Strings& names) {
  Json list = Json::array();
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const TensorType& type = network.type(ids[i]);
    list.push_back(
        {{"name", names[i]},
         {"dtype", to_string(type.dtype)},
         {"shape", type.shape},
         {"layout", type.layout_name()},
         {"scale", type.quantization ? Json(type.quantization->scale()) : Json()},
         {"zero_point", type.quantization ? Json(type.quantization->zero_point) : Json()}});
  }
  return list;
}

std::string scale_text(const TensorType& type) {
  return type.quantization
             ? fmt::format("{:.4g}, {}", type.quantization->scale(), type.quantization->zero_point)
             : "";
}

std::string ends_text(const Network& network) {
  Table table("<<<<<<");
  const auto add = [&](const char* role, const std::vector<ValueId>& ids, const Strings& names) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const TensorType& type = network.type(ids[i]);
      table.add({fmt::format("{} {}", role, i), names[i], std::string(to_string(type.dtype)),
                 to_string(type.shape), type.layout.axes.empty() ? "" : type.layout_name(),
                 scale_text(type)});
    }
  };
  add("input", network.inputs(), network.input_names());
  add("output", network.outputs(), network.output_names());
  return table.text();
}

std::string ops_text(const Network& network) {
  const bool quantized = network.stage >= Stage::quantized;
  Table table("><<<<><<");
  table.add({"id", "kind", "op", "name", "result", "MACs", quantized ? "scale, zero" : "",
             quantized ? "on the CPU because" : ""});
  for (const Op& op : network.ops) {
    const std::int64_t macs = count_macs(network, op);
    const TensorType* result = op.kind == OpKind::io ? nullptr : &network.type(op.outputs[0]);
    table.add({std::to_string(op.id), std::string(to_string(op.kind)),
               op.body.empty() ? op.type : fmt::format("{}", fmt::join(body_types(op), "+")),
               op.name, result != nullptr ? to_string(*result) : "",
               macs > 0 ? format_count(macs) : "", result != nullptr ? scale_text(*result) : "",
               cpu_reason(op)});
  }
  return table.text();
}

}  // namespace

std::string totals_text(const Network& network) {
  const std::int64_t macs = count_macs(network);
  std::string text = fmt::format("{}, {} multiply-accumulates, {} of weights and tables\n",
                                 count_of(std::ssize(network.ops), "op"), format_count(macs),
                                 format_bytes(weight_bytes(network)));
  if (network.stage < Stage::adapted) return text;
  std::int64_t hard_ops = 0;
  std::int64_t hard_macs = 0;
  std::int64_t cpu_ops = 0;
  for (const Op& op : network.ops) {
    cpu_ops += op.kind == OpKind::cpu ? 1 : 0;
    hard_ops += op.kind == OpKind::hard ? 1 : 0;
    hard_macs += op.kind == OpKind::hard ? count_macs(network, op) : 0;
  }
  text +=
      fmt::format("{} with {} of the multiply-accumulates, and {}\n", count_of(hard_ops, "hard op"),
                  format_share(static_cast<double>(hard_macs), static_cast<double>(macs)),
                  count_of(cpu_ops, "CPU op"));
  if (network.stage == Stage::generated)
    text += format_bytes(planned_bytes(network)) + " of device memory for feature maps\n";
  return text;
}

std::string network_text(const Network& network) {
  return fmt::format("{} ({})\n\n{}\n{}\n{}", to_one_line(network.name), to_string(network.stage),
                     ends_text(network), ops_text(network), totals_text(network));
}

Json network_json(const Network& network) {
  Json ops = Json::array();
  for (const Op& op : network.ops) {
    Json& row = ops.emplace_back(Json{{"id", op.id},
                                      {"type", op.type},
                                      {"name", op.name},
                                      {"kind", to_string(op.kind)},
                                      {"macs", count_macs(network, op)},
                                      {"origins", origins_json(op.origins)}});
    if (!op.body.empty()) row["body"] = body_types(op);
    if (!cpu_reason(op).empty()) row["cpu_reason"] = cpu_reason(op);
  }
  return {{"name", network.name},
          {"stage", to_string(network.stage)},
          {"inputs", ends_json(network, network.inputs(), network.input_names())},
          {"outputs", ends_json(network, network.outputs(), network.output_names())},
          {"macs", count_macs(network)},
          {"weight_bytes", weight_bytes(network)},
          {"device_memory_bytes",
           network.stage == Stage::generated ? Json(planned_bytes(network)) : Json()},
          {"tags", network.tags},
          {"ops", ops}};
}

}  // namespace npuscope::cli

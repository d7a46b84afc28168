#pragma once

#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "npuscope/graph/network.h"

namespace npuscope {

using Json = nlohmann::ordered_json;

/// Indented, with a final newline. A name that is not valid UTF-8 does not make it fail.
inline std::string json_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json origins_json(const std::vector<Origin>& origins) {
  Json list = Json::array();
  for (const Origin& origin : origins) list.push_back({{"id", origin.id}, {"name", origin.name}});
  return list;
}

}  // namespace npuscope

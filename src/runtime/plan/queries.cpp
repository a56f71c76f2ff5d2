#include "runtime/plan/queries.hpp"

#include <algorithm>

namespace pumice::runtime {

std::vector<int64_t> typical_symbols(const Graph& graph) {
  std::vector<int64_t> values;
  values.reserve(graph.symbols.size());
  for (const Symbol& symbol : graph.symbols) values.push_back(symbol.typical);
  return values;
}

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Expr& size : shape) sizes.push_back(size.evaluate(symbols));
  return sizes;
}

std::vector<TensorInfo> describe_ports(std::span<const Endpoint> endpoints) {
  std::vector<TensorInfo> infos;
  for (const auto& [port, node] : endpoints) {
    TensorInfo info{.name = port.name, .dtype = port.dtype, .is_number = port.is_number};
    for (const Expr& size : port.shape) {
      Extent extent{.min = std::max<int64_t>(size.range().min, 0)};
      if (size.range().max != Range().max) extent.max = size.range().max;
      if (!size.constant()) extent.symbol = size.to_string();
      info.shape.push_back(std::move(extent));
    }
    infos.push_back(std::move(info));
  }
  return infos;
}

}  // namespace pumice::runtime

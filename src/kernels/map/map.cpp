// Maps. A transfer is a map that only loads: a slice, a permutation, a concatenation.
#include <algorithm>
#include <bit>

#include "ir/symbolic/polynomial.hpp"
#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

DType bits_type(DType stored) { return size_of(stored) == 8 ? DType::int64 : DType::int32; }

Term constant_bits(const Term& value, DType stored) {
  const auto single = static_cast<float>(value.real());
  switch (stored) {
    case DType::float16:
      return int{float_to_half(single)};
    case DType::bfloat16:
      return int{float_to_bfloat(single)};
    case DType::float32:
      return std::bit_cast<int32_t>(single);
    case DType::float64:
      return std::bit_cast<int64_t>(value.real());
    default:
      return Term::constant(value.integer(), bits_type(stored));
  }
}

std::optional<Term> as_bits(const Context& context, const Term& term, DType stored) {
  if (term.op() == Op::constant) return constant_bits(term, stored);
  if (term.op() == Op::load && context.tensor(term.node()).layout.dtype == stored) {
    return Term::load(term.node(), bits_type(stored), term.exprs());
  }
  if (term.op() != Op::guard) return std::nullopt;
  const auto chosen = as_bits(context, term.args()[0], stored);
  const auto other = as_bits(context, term.args()[1], stored);
  if (!chosen || !other) return std::nullopt;
  return guard(term.exprs()[0], *chosen, *other);
}

struct Crossing {
  Axis x;
  Axis y;
};

// Finds the axis along which the input is contiguous, if the output is contiguous along another.
std::optional<Crossing> find_crossing(const Context& context, const Term& body,
                                      const TensorPlan& out) {
  const std::vector<int>& order = out.layout.order;
  const std::vector<double> strides = context.strides(body, order.size());
  const auto unit = std::ranges::find_if(order, [&](int dim) { return strides[dim] == 1; });
  if (unit == order.end()) return std::nullopt;
  std::vector<int> outer(order.begin(), unit + 1);
  sort_by_stride(outer, strides);
  const Crossing crossing{Axis::of(outer, out.shape),
                          Axis::of({unit + 1, order.end()}, out.shape, out.layout.padded)};
  // With few lines on either side, the cache holds them all and a plain map is as fast.
  auto wide = [&](const Expr& extent) { return context.estimate(extent) >= 16; };
  const bool apart = std::ranges::all_of(
      crossing.y.dims, [&](int dim) { return out.shape[dim] == 1 || strides[dim] >= 8; });
  const bool by_word = out.layout.storage == Storage::buffer && size_of(out.layout.dtype) == 4;
  const bool storable = by_word || crossing.y.extent() % 4 == 0;
  const bool worthwhile = apart && wide(crossing.x.extent()) && wide(crossing.y.extent());
  return storable && worthwhile ? std::optional(crossing) : std::nullopt;
}

void add_transpose(const Context& context, const Term& body, TensorId out, const Crossing& axes,
                   int tile) {
  const TensorPlan tensor = context.tensor(out);
  const Expr x_extent = axes.x.extent();
  const Expr y_extent = axes.y.extent();
  const Expr tiles = ceil_div(x_extent, tile) * ceil_div(y_extent, tile);
  const bool floats = body.type() == DType::float32;

  Builder shader = context.shader("transpose");
  shader.constant("TILE", tile);
  const bool x_aligned = x_extent % 4 == 0 || tensor.layout.storage == Storage::texture;
  const bool y_aligned = y_extent % 4 == 0;
  shader.constant("X_ALIGNED", int{x_aligned});
  shader.constant("Y_ALIGNED", int{y_aligned});
  auto position = [&](int place, const Expr& extent, bool aligned) {
    const int units = tile / 4;
    const Expr unit = argument(place, ceil_div(extent, tile) * units);
    return aligned ? 4 * unit + component()
                   : unit / units * tile + unit % units + units * component();
  };
  shader.param("x_extent", x_extent);
  shader.param("y_extent", y_extent);
  shader.param("y_tiles", ceil_div(y_extent, tile));
  shader.param("tile_count", tiles);

  Index index(tensor.shape.size());
  const Expr in_x = axes.x.place(position(0, x_extent, x_aligned), index);
  const Expr in_y = axes.y.place(argument(1, y_extent), index);
  const Term value = masked(body, index, both(in_x, in_y));
  shader.read("load", floats ? bitcast(value) : value);

  // The y axis is the tail of the output's order, so it is contiguous as it stands.
  Index line(tensor.shape.size());
  axes.x.place(argument(0, x_extent), line);
  const Expr y = position(1, y_extent, y_aligned);
  const Term bits = Term::result(DType::int32);
  shader.write("store", out, offset_in(tensor, line) + y, floats ? bitcast(bits) : bits,
               less(y, y_extent));
  context.add("transpose", shader.finish(context.group_size()), tiles);
}

// Memory only runs at full speed with some 64 bytes in flight per thread, but small tensors are
// better spread over many threads.
int quads_per_thread(const Context& context, const Term& body, const Quad& quad) {
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 2048;
  const bool large = !quad.count.constant() || quad.count.offset() >= 4 * threads_to_fill;
  if (!large || context.target.software) return 1;
  return loads_of(body).size() <= 2 ? 4 : 2;
}

// After how many steps along `dim` the term loads the same elements again.
std::optional<Expr> period_along(const Term& term, int dim) {
  if (!depends_on(term, dim)) return 1;
  if (term.op() != Op::load) return std::nullopt;
  const auto uses = [&](const Expr& at) { return (at.indices() >> dim & 1) != 0; };
  const Atom* wrapped = as_atom(*std::ranges::find_if(term.exprs(), uses));
  const bool repeats = wrapped != nullptr && wrapped->kind == Atom::Kind::mod &&
                       as_atom(wrapped->args[0]) != nullptr;
  return repeats ? std::optional(wrapped->args[1]) : std::nullopt;
}

/// A result that is several copies of one part, as a repeat's is. A thread stores what it has
/// computed in each, which saves reading and indexing it again.
struct Copies {
  int dim = 0;
  int64_t count = 1;
};

// Along the outermost dimension that has a period, and so few that the device stays full.
Copies find_copies(const Context& context, const Term& body, const TensorPlan& tensor) {
  const int64_t quads = context.estimate(tensor.layout.quads(tensor.shape));
  const int64_t most = std::min<int64_t>(quads / (context.target.compute_units * 8192), 16);
  const Shape strides = tensor.layout.strides(tensor.shape);
  for (const int dim : tensor.layout.order) {
    const Expr& size = tensor.shape[dim];
    const auto period = size == 1 ? std::nullopt : period_along(body, dim);
    if (!period || dim == tensor.layout.order.back() || size % *period != 0) continue;
    const int64_t periods = (size / *period).constant().value_or(1);
    for (int64_t count = std::min(periods, most); count > 1; --count) {
      if (periods % count == 0 && size / count * strides[dim] % 4 == 0) return {dim, count};
    }
  }
  return {};
}

/// `offset` is that of the quad in the copy that the second argument names.
void add_quads(const Context& context, const Term& body, TensorId out, const Quad& quad,
               const Expr& offset, int per_thread, int64_t copies) {
  Builder shader = context.shader("map");
  shader.constant("QUADS_PER_THREAD", per_thread);
  shader.constant("COPIES", copies);
  shader.type("Value", body.type());
  const Expr groups = ceil_div(quad.count, context.group_size() * per_thread);
  shader.param("quad_count", quad.count);
  shader.param("group_count", groups);
  shader.read("compute", masked(body, quad.index, quad.active));
  shader.write("store", out, offset, Term::result(body.type()));
  context.add(only_moves(body) ? "transfer" : "map", shader.finish(context.group_size()), groups);
}

void add_all_quads(const Context& context, const Term& body, TensorId out, int per_thread) {
  const TensorPlan tensor = context.tensor(out);
  const auto [dim, count] = find_copies(context, body, tensor);
  TensorPlan part = tensor;
  if (count > 1) part.shape[dim] = part.shape[dim] / count;
  const Quad quad(part);
  Expr offset = quad.offset;
  if (count > 1) {
    const Expr run = part.shape[dim] * part.layout.strides(part.shape)[dim] / 4;
    const Expr which = argument(0, quad.count);
    offset = 4 * (which + (which / run * (count - 1) + argument(1, count)) * run) + component();
  }
  add_quads(context, body, out, quad, offset, per_thread, count);
}

// Tensors beyond one binding may need more bindings in all than the device has. The map then goes
// window by window, each so small that an input which keeps pace with it lies in one piece or two.
bool add_in_windows(const Context& context, const Node& node, const Term& body, TensorId out) {
  std::vector<TensorId> ids = node.inputs();
  ids.push_back(out);
  int bindings = int{contains(body, Op::check)};
  int64_t widest = 1;
  for (TensorId id : ids) {
    const TensorPlan tensor = context.tensor(id);
    if (tensor.layout.storage != Storage::buffer) continue;
    bindings += shader::pieces_of(tensor, context.target, context.shapes);
    widest = std::max(widest, static_cast<int64_t>(size_of(tensor.layout.dtype)));
  }
  if (bindings <= context.target.storage_buffers) return false;
  const TensorPlan tensor = context.tensor(out);
  const Expr quads = tensor.layout.quads(tensor.shape);
  const int64_t window = context.target.piece_bytes() / (4 * widest);
  for (int64_t first = 0; first == 0 || context.shapes.holds(less(first, quads)); first += window) {
    const Quad quad(tensor, first, min(quads - first, window));
    add_quads(context, body, out, quad, quad.offset, quads_per_thread(context, body, quad), 1);
  }
  return true;
}

// A slice or a gather reads only part of its input.
Expr bytes_of_map(const Context& context, const Node& node, TensorId out) {
  const std::vector<Term> loads = loads_of(node.body);
  Expr bytes = context.tensor(out).bytes();
  for (NodeId input : node.inputs()) {
    const TensorPlan& tensor = context.tensor(input);
    const auto each = std::ranges::count(loads, input, &Term::node) *
                      static_cast<int64_t>(size_of(tensor.layout.dtype));
    bytes = bytes + min(tensor.bytes(), numel(node.shape) * each);
  }
  return bytes;
}

void choose_map(const Context& context, const Term& body, TensorId out) {
  const Target& target = context.target;
  const TensorPlan tensor = context.tensor(out);
  const Quad quad(tensor);
  const bool fits_word = body.type() == DType::float32 || body.type() == DType::int32;
  const auto crossing = fits_word ? find_crossing(context, body, tensor) : std::nullopt;
  Candidates candidates;
  if (crossing) {
    const int largest = target.shared_bytes >= 32768 ? 64 : 32;
    for (const int tile : powers_of_two(32, largest)) {
      candidates.push_back(
          {.name = fmt::format("transpose/{0}x{0}", tile),
           .estimate = doublings(tile, target.software ? 32 : largest),
           .add = [&, tile] { add_transpose(context, body, out, *crossing, tile); }});
    }
  }
  const int usual = quads_per_thread(context, body, quad);
  const bool fills_device =
      !quad.count.constant() || quad.count.offset() >= int64_t{target.compute_units} * 512;
  for (const int per_thread : powers_of_two(1, fills_device ? 4 : 1)) {
    candidates.push_back({.name = fmt::format("map/quads{}", per_thread),
                          .estimate = doublings(per_thread, usual),
                          .add = [&, per_thread] { add_all_quads(context, body, out, per_thread); },
                          .by_default = !crossing});
  }
  add_chosen(context,
             fmt::format("{} {} {}*{}>{}", crossing ? "transpose" : "map",
                         4 * context.estimate(quad.count), loads_of(body).size(),
                         format_of(context, body), format_of(context, out)),
             std::move(candidates));
}

}  // namespace

Term bits_if_moved(const Context& context, const Term& term, DType stored) {
  return as_bits(context, term, stored).value_or(term);
}

void add_paste(const Context& context, TensorId part, TensorId out, int dim, const Expr& first) {
  const TensorPlan source = context.tensor(part);
  const DType dtype = source.layout.dtype;
  const Term body = bits_if_moved(context, Term::load(part, dtype, variables(source.shape)), dtype);
  const Quad quad(source);
  Index index = quad.index;
  index[dim] = index[dim] + first;
  const Expr start = substitute(offset_in(context.tensor(out), index), {0});
  add_quads(context, body, out, quad, start / 4 * 4 + component(), 1, 1);
}

void add_map(const Context& context, const Node& node, TensorId out) {
  const TensorPlan tensor = context.tensor(out);
  const Term body = bits_if_moved(context, node.body, tensor.layout.dtype);
  if (add_in_windows(context, node, body, out)) return;
  choose_map(context, body, out);
  context.program.kernels.back().bytes = bytes_of_map(context, node, out);
}

}  // namespace pumice::kernels

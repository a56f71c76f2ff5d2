// A tensor beyond the binding range takes several bindings, and a device may have as few as four.
// Kernels that need more get by with copies, which cost time and memory but work for every kernel.
#include <algorithm>

#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {
namespace {

int pieces(const Context& context, TensorId id) {
  return shader::pieces_of(context.tensor(id), context.target, context.shapes);
}

// One term out of those for consecutive stretches of `length` along `position`.
Term by_stretch(const std::vector<Term>& terms, const Expr& position, const Expr& length) {
  Term chosen = terms.back();
  for (int64_t count = std::ssize(terms) - 1; count > 0; --count) {
    chosen = guard(less(position, count * length), terms[count - 1], chosen);
  }
  return chosen;
}

// Copies the memory of a buffer, as it lies, into textures of `length` elements each.
std::vector<TensorId> copy_to_textures(const Context& context, TensorId source, int64_t length) {
  const TensorPlan tensor = context.tensor(source);
  const DType dtype = tensor.layout.dtype;
  const Expr total = 4 * tensor.layout.quads(tensor.shape);
  std::vector<TensorId> textures;
  for (int64_t first = 0; first == 0 || context.shapes.holds(less(first, total)); first += length) {
    const Shape shape{4 * min((total - first) / 4, length / 4)};
    // The packed dimension has a stride of 1, so it can stand for a position in the whole memory.
    Index index(tensor.shape.size());
    if (!index.empty()) index[tensor.layout.order.back()] = first + Expr::index(0, shape[0]);
    textures.push_back(context.scratch(shape, {Storage::texture, dtype, {0}}));
    add_node(context, {.shape = shape, .dtype = dtype, .body = Term::load(source, dtype, index)},
             textures.back());
  }
  return textures;
}

// Textures have bindings of their own, and every device has 16 of those.
void add_reading_textures(const Context& context, Node node, TensorId out, TensorId source) {
  const TensorPlan tensor = context.tensor(source);
  const DType dtype = tensor.layout.dtype;
  const int64_t texture_bytes = int64_t{texture_width} * texture_width * texel_bytes(dtype);
  // Two pieces at most, which leaves the copy bindings to spare.
  const int64_t length =
      std::min(texture_bytes, 2 * context.target.piece_bytes()) / int64_t(size_of(dtype));
  const std::vector<TensorId> textures = copy_to_textures(context, source, length);
  const auto redirect = [&](const Term& part) {
    if (part.op() != Op::load || part.node() != source) return part;
    const Expr offset = offset_in(tensor, part.exprs());
    std::vector<Term> loads;
    for (const TensorId texture : textures) {
      loads.push_back(Term::load(texture, part.target(), {offset - std::ssize(loads) * length}));
    }
    return by_stretch(loads, offset / 4, length / 4);
  };
  node.transform([&](const Term& term) { return rewrite(term, redirect); });
  add_node(context, node, out);
}

// The outermost dimension along which the elements of the result do not depend on each other.
std::optional<int> dimension_to_cut(const Context& context, const Node& node, TensorId out) {
  for (const int dim : context.tensor(out).layout.order) {
    const bool keeps_last = node.kind == Kind::attention || node.kind == Kind::moments;
    const bool bound =
        std::ranges::count(node.axes, dim) > 0 || (keeps_last && dim + 1 == std::ssize(node.shape));
    if (!bound && context.shapes.holds(less(1, node.shape[dim]))) return dim;
  }
  return std::nullopt;
}

// Computes the result in slabs of about one binding each, and then joins them.
void add_in_slabs(const Context& context, const Node& node, TensorId out, int dim) {
  const Expr& size = node.shape[dim];
  const Expr length = ceil_div(size, pieces(context, out));
  Layout layout = context.tensor(out).layout;
  layout.padded = true;
  std::vector<Term> loads;
  for (Expr first = 0; context.shapes.holds(less(first, size)); first = first + length) {
    Node slab = node;
    slab.shape[dim] = min(size - first, length);
    Index index = variables(slab.shape);
    index[dim] = index[dim] + first;
    slab.transform([&](const Term& term) { return substitute(term, index); });
    const TensorId result = context.scratch(slab.shape, layout);
    add_node(context, slab, result);
    index = variables(node.shape);
    index[dim] = index[dim] - first;
    loads.push_back(Term::load(result, node.dtype, index));
  }
  const Term body = by_stretch(loads, Expr::index(dim, size), length);
  add_node(context, {.shape = node.shape, .dtype = node.dtype, .body = body}, out);
}

}  // namespace

bool add_with_fewer_bindings(const Context& context, const Node& node, TensorId out) {
  std::vector<TensorId> buffers = node.inputs();
  std::erase_if(buffers,
                [&](TensorId id) { return context.tensor(id).layout.storage != Storage::buffer; });
  // A map writes window by window, so its result is not what takes the bindings.
  const int written = node.kind == Kind::map ? 1 : pieces(context, out);
  if (written > (buffers.empty() ? 1 : context.target.storage_buffers / 2)) {
    if (const auto dim = dimension_to_cut(context, node, out)) {
      add_in_slabs(context, node, out, *dim);
      return true;
    }
  }
  if (buffers.empty()) return false;
  const auto bytes = [&](TensorId id) { return context.estimate(context.tensor(id).bytes()); };
  add_reading_textures(context, node, out, std::ranges::min(buffers, {}, bytes));
  return true;
}

}  // namespace pumice::kernels

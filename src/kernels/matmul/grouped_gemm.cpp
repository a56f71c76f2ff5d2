// Each group's rows are copied into tiles of their own, and a tile is one batch of a GEMM:
//
//   picks    2 0 2 2 0 2 2          tile 0   tile 1   tile 2
//   order    1 4 | 0 2 3 5 6        1 4 . .  0 2 3 5  6 . . .     rows
//   starts   0 2 2 7                0        2        2           matrix
//
// The host does not know the groups' sizes, so it dispatches as many tiles as any sizes could need.
#include "kernels/matmul/grouped_gemm.hpp"

#include <algorithm>

#include "ir/symbolic/polynomial.hpp"

namespace pumice::kernels {
namespace {

// With fewer rows to a matrix, GEMVs read hardly more than a GEMM would, and need no sorting.
constexpr int64_t least_rows_per_group = 2;
constexpr int shortest_tile = 16;
constexpr int tallest_tile = 128;

// Stands for the picked matrix while B moves to other index variables.
Term pick_marker() { return Term::result(DType::int32, 1); }

Term is_less(const Term& a, const Term& b) { return apply(Op::less, {a, b}); }

/// A vector of int32 in a scratch tensor.
struct IntVector {
  TensorId id;
  Term operator[](const Expr& at) const { return Term::load(id, DType::int32, {at}); }
};

class GroupedGemm {
 public:
  static std::optional<GroupedGemm> of(const Matmul& gemv) {
    const auto pick = picked_matrix(gemv.node, gemv.b);
    if (!pick) return std::nullopt;
    const Term b = replace(gemv.b, as_atom(*pick)->value.value(), pick_marker());
    std::vector<int> rows = sequence(0, gemv.node.shape.size());
    const int column = gemv.n.dims.back();
    std::erase(rows, column);
    const auto in_b = [&](int dim) { return depends_on(b, dim); };
    if (std::ranges::any_of(rows, in_b) || (pick->indices() >> column & 1) != 0) {
      return std::nullopt;
    }
    return GroupedGemm(gemv, *pick, b, Axis::of(rows, gemv.node.shape), column);
  }

  bool pays() const { return context_.shapes.holds(less(least_rows_per_group * groups_, count_)); }

  void add() {
    // Half of each group's last tile is wasted, so a tile is about as tall as a group.
    while (height_ < tallest_tile && context_.shapes.holds(less(height_ * groups_, count_))) {
      height_ *= 2;
    }
    tiles_ = count_ / height_ + groups_;
    find_groups();
    const IntVector slots = find_slots();
    const IntVector matrices = find_matrices();
    add_results(add_products(add_tiles(matrices), matrices), slots);
  }

 private:
  GroupedGemm(const Matmul& gemv, const Expr& pick, Term b, Axis rows, int column)
      : gemv_(gemv),
        context_(gemv.context.for_steps()),
        pick_(pick),
        b_(std::move(b)),
        rows_(std::move(rows)),
        column_(column),
        count_(rows_.extent()),
        groups_(as_atom(pick)->args[0]) {}

  // An index of the node's domain: that row, and the index variables from `first_k` on for K.
  Index at_row(const Expr& row, int first_k = 0) const {
    Index index(gemv_.node.shape.size());
    rows_.place(row, index);
    for (const Expr& k : variables(gemv_.node.inner, first_k)) index.push_back(k);
    return index;
  }

  Term pick_of(const Expr& row) const { return Term::index(substitute(pick_, at_row(row))); }
  Expr sorted_row(const Expr& position) const { return Expr::data(order_[position], count_); }

  TensorId add_step(const Node& node) const {
    Layout layout = Layout::dense(node.dtype, node.shape.size());
    layout.padded = true;
    const TensorId id = context_.scratch(node.shape, layout);
    add_node(context_, node, id);
    return id;
  }

  IntVector add_vector(Kind kind, const Expr& size, Shape inner, const Term& element,
                       const Term& body = Term::result(DType::int32)) const {
    return {add_step({.kind = kind,
                      .shape = {size},
                      .dtype = DType::int32,
                      .inner = std::move(inner),
                      .operands = {{Role::element, element}},
                      .body = body,
                      .axes = {0}})};
  }

  void find_groups() {
    const Expr step = Expr::index(1, count_);
    order_ = add_vector(Kind::sort, count_, {count_}, pick_of(step));
    const Term bound = Term::index(Expr::index(0, groups_ + 1));
    starts_ =
        add_vector(Kind::search, groups_ + 1, {count_}, is_less(pick_of(sorted_row(step)), bound));
    const Expr group = Expr::index(0, groups_);
    const Term tiles = (starts_[group + 1] - starts_[group] + (height_ - 1)) / height_;
    first_tiles_ = add_vector(Kind::scan, groups_, {}, tiles, Term::result(DType::int32) - tiles);
  }

  // From a position in the sorted order to one among all the tiles' rows.
  Term shift_of(const Expr& group) const { return first_tiles_[group] * height_ - starts_[group]; }

  // By row, its place among all the tiles' rows. The sort is stable, so a search finds its
  // position.
  IntVector find_slots() const {
    const Expr row = Expr::index(0, count_);
    const Expr other = sorted_row(Expr::index(1, count_));
    const Term precedes = select(apply(Op::equal, {pick_of(other), pick_of(row)}),
                                 is_less(Term::index(other), Term::index(row)),
                                 is_less(pick_of(other), pick_of(row)));
    return add_vector(Kind::search, count_, {count_}, precedes,
                      Term::result(DType::int32) + shift_of(substitute(pick_, at_row(row))));
  }

  // By tile, its group: the last that starts at or before it, as empty ones come first.
  IntVector find_matrices() const {
    const Term has_started = apply(Op::less_equal, {first_tiles_[Expr::index(1, groups_)],
                                                    Term::index(Expr::index(0, tiles_))});
    return add_vector(Kind::search, tiles_, {groups_}, has_started, Term::result(DType::int32) - 1);
  }

  // A as [tiles, height, K...]. Spare rows repeat others, and their results are never read.
  Term add_tiles(const IntVector& matrices) const {
    const Term& a = gemv_.a;
    Node tiles{.shape = {tiles_, height_}};
    tiles.shape.insert(tiles.shape.end(), gemv_.node.inner.begin(), gemv_.node.inner.end());
    const bool halves =
        a.op() == Op::load && context_.tensor(a.node()).layout.dtype == DType::float16;
    tiles.dtype = halves ? DType::float16 : DType::float32;
    const Index at = variables(tiles.shape);
    const Term position =
        Term::index(at[0] * height_ + at[1]) - shift_of(Expr::data(matrices[at[0]], groups_));
    tiles.body = substitute(a, at_row(sorted_row(Expr::data(position, count_)), 2));
    Index read{at[0], at[1]};
    for (const Expr& k : variables(gemv_.node.inner, 3)) read.push_back(k);
    return Term::load(add_step(tiles), tiles.dtype, read);
  }

  TensorId add_products(const Term& a, const IntVector& matrices) const {
    const Shape shape{tiles_, height_, gemv_.node.shape[column_]};
    const Index at = variables(shape);
    Index index = at_row(0, 3);
    index[column_] = at[2];
    const Term b = replace(substitute(b_, index), pick_marker(), matrices[at[0]]);
    return add_step({.kind = Kind::matmul,
                     .shape = shape,
                     .inner = gemv_.node.inner,
                     .operands = {{Role::lhs, a}, {Role::rhs, b}},
                     .body = Term::result(DType::float32),
                     .half_operands = gemv_.node.half_operands});
  }

  // Each row fetches its products, and runs the epilogue.
  void add_results(TensorId products, const IntVector& slots) const {
    const Node& node = gemv_.node;
    const Index at = variables(node.shape);
    Index row;
    for (const int dim : rows_.dims) row.push_back(at[dim]);
    const Expr slot = Expr::data(slots[flatten(row, rows_.sizes)], tiles_ * height_);
    const Term sum =
        Term::load(products, DType::float32, {slot / height_, slot % height_, at[column_]});
    const Term body = replace(node.body, Term::result(DType::float32), sum);
    add_node(context_, {.shape = node.shape, .dtype = node.dtype, .body = body}, gemv_.out);
  }

  const Matmul& gemv_;
  Context context_;
  Expr pick_;
  /// With `pick_marker` for the picked matrix.
  Term b_;
  Axis rows_;
  int column_;
  Expr count_;
  Expr groups_;
  int height_ = shortest_tile;
  Expr tiles_;
  /// The rows by group, where each group starts among those, and its first tile.
  IntVector order_{};
  IntVector starts_{};
  IntVector first_tiles_{};
};

}  // namespace

std::optional<Expr> picked_matrix(const Node& node, const Term& b) {
  std::vector<Expr> picks;
  visit(b, [&](const Term& part) {
    for (const auto& index : data_indices_of(part)) {
      const Expr pick = to_expr(*index);
      if (std::ranges::find(picks, pick) == picks.end()) picks.push_back(pick);
    }
  });
  const bool one = picks.size() == 1 && picks[0].indices() >> node.shape.size() == 0;
  return one && as_atom(picks[0]) != nullptr ? std::optional(picks[0]) : std::nullopt;
}

bool groups_rows(const Matmul& gemv) {
  const auto grouped = GroupedGemm::of(gemv);
  return grouped && grouped->pays();
}

void add_grouped_gemm(const Matmul& gemv) { GroupedGemm::of(gemv).value().add(); }

}  // namespace pumice::kernels

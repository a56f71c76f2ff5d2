// Sums and products in normal form.
#include "ir/symbolic/polynomial.hpp"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "ir/fail.hpp"
#include "ir/hash.hpp"
#include "ir/symbolic/checked.hpp"

namespace pumice {

struct Expr::Sum {
  std::vector<Monomial> monomials;
  uint64_t hash = 0;
  uint64_t indices = 0;
  bool on_host = true;
  Range range{0, 0};
};

namespace {

constexpr int64_t weight_cap = int64_t{1} << 40;

[[noreturn]] void overflow() { fail<UnsupportedError>("a size or index does not fit in 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  const std::optional<int64_t> sum = exact_sum(a, b);
  if (!sum) overflow();
  return *sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  const std::optional<int64_t> product = exact_product(a, b);
  if (!product) overflow();
  return *product;
}

template <class T>
int three_way(const T& a, const T& b) {
  return a < b ? -1 : int{b < a};
}

int compare(const Atom& a, const Atom& b) {
  if (a.hash == b.hash) return 0;
  if (int order = three_way(!a.on_host(), !b.on_host())) return order;
  if (int order = three_way(a.kind, b.kind)) return order;
  if (int order = three_way(a.id, b.id)) return order;
  if (int order = three_way(a.args.size(), b.args.size())) return order;
  for (size_t i = 0; i < a.args.size(); ++i) {
    if (int order = compare(a.args[i], b.args[i])) return order;
  }
  return three_way(a.hash, b.hash);
}

// By degree first. Long division relies on this order surviving multiplication.
int compare(const Factors& a, const Factors& b) {
  if (int order = three_way(a.size(), b.size())) return order;
  for (size_t i = 0; i < a.size(); ++i) {
    if (int order = compare(*a[i], *b[i])) return order;
  }
  return 0;
}

Factors multiply(Factors a, const Factors& b) {
  a.insert(a.end(), b.begin(), b.end());
  std::ranges::sort(a, [](const auto& x, const auto& y) { return compare(*x, *y) < 0; });
  auto repeats_condition = [](const auto& x, const auto& y) {
    return x->hash == y->hash && x->kind == Atom::Kind::non_negative;
  };
  a.erase(std::unique(a.begin(), a.end(), repeats_condition), a.end());
  return a;
}

std::vector<Monomial> merge_like_terms(std::vector<Monomial> monomials) {
  std::ranges::sort(monomials, [](const Monomial& a, const Monomial& b) {
    return compare(a.factors, b.factors) < 0;
  });
  std::vector<Monomial> merged;
  for (Monomial& monomial : monomials) {
    if (!merged.empty() && compare(merged.back().factors, monomial.factors) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, monomial.coefficient);
    } else {
      merged.push_back(std::move(monomial));
    }
  }
  std::erase_if(merged, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  return merged;
}

// Each `==` of expressions below checks the next level in turn.
[[maybe_unused]] bool same_structure(const Monomial& a, const Monomial& b) {
  const auto same_atom = [](const auto& x, const auto& y) {
    return x == y || (x->kind == y->kind && x->id == y->id && x->name == y->name &&
                      x->args == y->args && x->value == y->value);
  };
  return a.coefficient == b.coefficient && std::ranges::equal(a.factors, b.factors, same_atom);
}

}  // namespace

Expr::Expr(int64_t value) : offset_(value) {}

Expr Expr::from_monomials(int64_t offset, std::vector<Monomial> monomials) {
  Expr result(offset);
  monomials = merge_like_terms(std::move(monomials));
  if (!monomials.empty() && monomials.front().factors.empty()) {
    result.offset_ = checked_add(offset, monomials.front().coefficient);
    monomials.erase(monomials.begin());
  }
  if (monomials.empty()) return result;

  auto sum = std::make_shared<Sum>();
  for (const Monomial& monomial : monomials) {
    Range range{monomial.coefficient, monomial.coefficient};
    sum->hash = hash_combine(sum->hash, monomial.coefficient);
    for (const auto& atom : monomial.factors) {
      sum->hash = hash_combine(sum->hash, atom->hash);
      sum->indices |= atom->indices;
      sum->on_host &= atom->on_host();
      range = range * atom->range;
    }
    sum->range = sum->range + range;
  }
  sum->monomials = std::move(monomials);
  result.sum_ = std::move(sum);
  return result;
}

std::span<const Monomial> Expr::monomials() const {
  return sum_ ? sum_->monomials : std::span<const Monomial>();
}

std::optional<int64_t> Expr::constant() const {
  return sum_ ? std::nullopt : std::optional(offset_);
}

bool Expr::on_host() const { return !sum_ || sum_->on_host; }

uint64_t Expr::indices() const { return sum_ ? sum_->indices : 0; }

Range Expr::range() const {
  const Range offset{offset_, offset_};
  return sum_ ? sum_->range + offset : offset;
}

bool Expr::operator==(const Expr& other) const {
  if (offset_ != other.offset_ || !sum_ != !other.sum_) return false;
  if (sum_ == other.sum_) return true;
  if (sum_->hash != other.sum_->hash) return false;
  assert(std::ranges::equal(sum_->monomials, other.sum_->monomials, same_structure));
  return true;
}

uint64_t Expr::hash() const { return hash_combine(sum_ ? sum_->hash : 0, offset_); }

Expr operator+(const Expr& a, const Expr& b) {
  std::vector<Monomial> monomials(a.monomials().begin(), a.monomials().end());
  monomials.insert(monomials.end(), b.monomials().begin(), b.monomials().end());
  return Expr::from_monomials(checked_add(a.offset(), b.offset()), std::move(monomials));
}

Expr operator-(const Expr& a) { return a * -1; }

Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  // Products of sums grow exponentially, and a file may ask for any.
  if (a.monomials().size() * b.monomials().size() > 4096) {
    fail<UnsupportedError>("a size expression has too many terms");
  }
  std::vector<Monomial> monomials;
  auto scale = [&](const Expr& sum, int64_t factor) {
    if (factor == 0) return;
    for (const Monomial& x : sum.monomials()) {
      monomials.push_back({checked_mul(x.coefficient, factor), x.factors});
    }
  };
  scale(a, b.offset());
  scale(b, a.offset());
  for (const Monomial& x : a.monomials()) {
    for (const Monomial& y : b.monomials()) {
      monomials.push_back(
          {checked_mul(x.coefficient, y.coefficient), multiply(x.factors, y.factors)});
    }
  }
  return Expr::from_monomials(checked_mul(a.offset(), b.offset()), std::move(monomials));
}

Expr make_atom(Atom atom) {
  // An index that comes from data is kept even where it can only be zero, or its bounds check would
  // be lost.
  if (atom.range.min == atom.range.max && !atom.value) return atom.range.min;
  atom.hash = hash_combine(static_cast<uint64_t>(atom.kind), atom.id);
  for (char letter : atom.name) atom.hash = hash_combine(atom.hash, letter);
  for (const Expr& arg : atom.args) {
    atom.hash = hash_combine(atom.hash, arg.hash());
    atom.indices |= arg.indices();
    atom.has_data |= has_data(arg);
    if (atom.kind != Atom::Kind::index) atom.weight += weight(arg);
  }
  if (atom.kind == Atom::Kind::index) atom.indices = uint64_t{1} << atom.id;
  if (atom.value) {
    atom.hash = hash_combine(atom.hash, atom.value->hash());
    atom.indices |= atom.value->indices();
    atom.has_data = true;
  }
  return to_expr(Monomial{1, {std::make_shared<const Atom>(std::move(atom))}});
}

Expr make_atom(Atom::Kind kind, std::vector<Expr> args, Range range) {
  Atom atom;
  atom.kind = kind;
  atom.args = std::move(args);
  atom.range = range;
  return make_atom(std::move(atom));
}

Expr to_expr(const Atom& atom) { return to_expr(Monomial{1, {atom.shared_from_this()}}); }

Expr to_expr(const Monomial& monomial) { return Expr::from_monomials(0, {monomial}); }

const Atom* as_atom(const Expr& expr) {
  if (expr.offset() != 0 || expr.monomials().size() != 1) return nullptr;
  const Monomial& only = expr.monomials().front();
  return only.coefficient == 1 && only.factors.size() == 1 ? only.factors.front().get() : nullptr;
}

int compare(const Expr& a, const Expr& b) {
  if (a == b) return 0;
  const auto x = a.monomials();
  const auto y = b.monomials();
  if (int order = three_way(x.size(), y.size())) return order;
  for (size_t i = 0; i < x.size(); ++i) {
    if (int order = compare(x[i].factors, y[i].factors)) return order;
    if (int order = three_way(x[i].coefficient, y[i].coefficient)) return order;
  }
  return three_way(a.offset(), b.offset());
}

bool has_data(const Expr& expr) {
  return std::ranges::any_of(expr.monomials(), [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [](const auto& atom) { return atom->has_data; });
  });
}

bool has_symbols(const Expr& expr) {
  for (const Monomial& monomial : expr.monomials()) {
    for (const auto& atom : monomial.factors) {
      if (atom->on_host() || std::ranges::any_of(atom->args, has_symbols)) return true;
    }
  }
  return false;
}

int64_t weight(const Expr& expr) {
  int64_t total = 0;
  for (const Monomial& monomial : expr.monomials()) {
    for (const auto& atom : monomial.factors) total = std::min(total + atom->weight, weight_cap);
  }
  return total;
}

int64_t coefficient_gcd(const Expr& expr) {
  int64_t divisor = 0;
  for (const Monomial& monomial : expr.monomials()) {
    if (monomial.coefficient == std::numeric_limits<int64_t>::min()) return 1;
    divisor = std::gcd(divisor, monomial.coefficient);
  }
  return divisor;
}

std::vector<Group> groups_of(const Expr& expr) {
  std::vector<Group> groups;
  if (expr.offset() != 0) groups.push_back({expr.offset(), {}});
  for (const Monomial& monomial : expr.monomials()) {
    const auto split = std::ranges::find_if_not(monomial.factors, &Atom::on_host);
    const Factors device(split, monomial.factors.end());
    const Expr host = to_expr(Monomial{monomial.coefficient, {monomial.factors.begin(), split}});
    auto group = std::ranges::find_if(
        groups, [&](const Group& other) { return compare(other.factors, device) == 0; });
    if (group == groups.end()) {
      groups.push_back({host, device});
    } else {
      group->coefficient = group->coefficient + host;
    }
  }
  return groups;
}

}  // namespace pumice

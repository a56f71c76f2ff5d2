// Walking and rebuilding terms, through the data that indices hold too.
#include <unordered_map>
#include <unordered_set>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {
namespace {

class Visitor {
 public:
  explicit Visitor(const std::function<void(const Term&)>& visitor) : visitor_(visitor) {}

  void operator()(const Term& term) {
    if (!seen_.insert(term.hash()).second) return;
    for (const Term& arg : term.args()) (*this)(arg);
    for (const Expr& expr : term.exprs()) (*this)(expr);
    visitor_(term);
  }

 private:
  void operator()(const Expr& expr) {
    for (const Monomial& monomial : expr.monomials()) {
      for (const auto& atom : monomial.factors) {
        if (!atom->has_data || !seen_.insert(atom->hash).second) continue;
        if (atom->value) (*this)(*atom->value);
        for (const Expr& arg : atom->args) (*this)(arg);
      }
    }
  }

  const std::function<void(const Term&)>& visitor_;
  std::unordered_set<uint64_t> seen_;
};

class Rewriter {
 public:
  Rewriter(const std::function<Term(const Term&)>* change, std::span<const Expr> index)
      : change_(change), index_(index) {}

  Term operator()(const Term& term) {
    if (const auto known = terms_.find(term.hash()); known != terms_.end()) return known->second;
    std::vector<Term> args;
    std::vector<Expr> exprs;
    for (const Term& arg : term.args()) args.push_back((*this)(arg));
    for (const Expr& expr : term.exprs()) exprs.push_back((*this)(expr));
    Term rebuilt = term.with(std::move(args), std::move(exprs));
    // Simplification may leave an operand in the term's place, and that has had its turn.
    if (change_ != nullptr && rebuilt.op() == term.op()) rebuilt = (*change_)(rebuilt);
    return terms_.emplace(term.hash(), rebuilt).first->second;
  }

  Expr operator()(const Expr& expr) {
    if (expr.on_host() || (index_.empty() && !has_data(expr))) return expr;
    if (const auto known = exprs_.find(expr.hash()); known != exprs_.end()) return known->second;
    const Expr rebuilt = replace_leaves(expr, [&](const Atom& leaf) {
      if (leaf.value) return Expr::data((*this)(*leaf.value), leaf.args[0]);
      const bool replaced = leaf.kind == Atom::Kind::index && leaf.id < std::ssize(index_);
      return replaced ? index_[leaf.id] : to_expr(leaf);
    });
    return exprs_.emplace(expr.hash(), join_remainders(rebuilt)).first->second;
  }

 private:
  const std::function<Term(const Term&)>* change_;
  std::span<const Expr> index_;
  std::unordered_map<uint64_t, Term> terms_;
  std::unordered_map<uint64_t, Expr> exprs_;
};

}  // namespace

void visit(const Term& term, const std::function<void(const Term&)>& visitor) {
  Visitor{visitor}(term);
}

Term rewrite(const Term& term, const std::function<Term(const Term&)>& change) {
  return Rewriter(&change, {})(term);
}

Term replace(const Term& term, const Term& from, const Term& to) {
  return rewrite(term, [&](const Term& part) { return part == from ? to : part; });
}

Term substitute(const Term& term, const Index& index) { return Rewriter(nullptr, index)(term); }

Expr substitute(const Expr& expr, const Index& index) { return Rewriter(nullptr, index)(expr); }

}  // namespace pumice

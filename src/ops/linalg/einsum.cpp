#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>

#include "ops/linalg/matmul.hpp"

// Contractions over labelled dimensions.
namespace pumice::ops {
namespace {

/// Letters stand for themselves. The dimensions under an ellipsis count back from -1.
using Labels = std::vector<int>;

struct Operand {
  Value value;
  Labels labels;
};

bool contains(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

class Contraction {
 public:
  Contraction(Call& call, std::vector<Operand> operands)
      : call_(call), operands_(std::move(operands)) {
    for (const auto& [value, labels] : operands_) {
      const auto rank = static_cast<int>(labels.size());
      Call::require_rank(value, rank, rank);
      for (int d = 0; d < rank; ++d) {
        Expr& size = sizes_.try_emplace(labels[d], 1).first->second;
        size = broadcast_shapes(call, {size}, {value.size(d)})[0];
      }
    }
    for (auto& [value, labels] : operands_) value = expand(call, value, shape_of(labels));
  }

  /// Contracts from left to right, summing over each label as soon as nothing later needs it.
  Value run(const Labels& output) {
    for (const int label : output) {
      if (!sizes_.contains(label) || std::ranges::count(output, label) > 1) {
        fail<FormatError>("the output's subscripts must be distinct ones of the operands");
      }
    }
    Operand result = operands_[0];
    for (size_t i = 1; i < operands_.size(); ++i) {
      Labels later = output;
      for (size_t j = i + 1; j < operands_.size(); ++j) later = joined(later, operands_[j].labels);
      const Operand a = summed(result, kept(result.labels, joined(later, operands_[i].labels)));
      const Operand b = summed(operands_[i], kept(operands_[i].labels, joined(later, a.labels)));
      result = product(
          a, b, i + 1 == operands_.size() ? output : kept(joined(a.labels, b.labels), later));
    }
    return summed(result, output).value;
  }

 private:
  /// The distinct `labels` that are among the `needed`, or with `among` false, that are not.
  static Labels kept(const Labels& labels, const Labels& needed, bool among = true) {
    Labels result;
    for (const int label : labels) {
      if (contains(needed, label) == among && !contains(result, label)) result.push_back(label);
    }
    return result;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  static InnerElement reader(const Operand& operand, const Labels& outer, const Labels& inner) {
    return [operand, all = joined(outer, inner)](const Index& i, const Index& k) {
      Index index;
      for (const int label : operand.labels) {
        const size_t at = std::ranges::find(all, label) - all.begin();
        index.push_back(at < i.size() ? i[at] : k[at - i.size()]);
      }
      return operand.value.at(index);
    };
  }

  Operand summed(const Operand& x, const Labels& outer) {
    const Labels inner = kept(x.labels, outer, false);
    const InnerElement element = reader(x, outer, inner);
    const DType dtype = x.value.dtype();
    if (inner.empty()) {
      return {
          call_.generate(shape_of(outer), dtype, [&](const Index& i) { return element(i, {}); }),
          outer};
    }
    const Op add = dtype == DType::boolean ? Op::maximum : Op::add;
    return {call_.reduce(add, shape_of(outer), dtype, shape_of(inner), element), outer};
  }

  Operand product(const Operand& a, const Operand& b, const Labels& outer) {
    const Labels inner = kept(a.labels, outer, false);
    return {call_.matmul(shape_of(outer), promote(a.value.dtype(), b.value.dtype()),
                         shape_of(inner), reader(a, outer, inner), reader(b, outer, inner)),
            outer};
  }

  Call& call_;
  std::vector<Operand> operands_;
  std::map<int, Expr> sizes_;
};

Labels parse(std::string_view text, int ellipsis) {
  Labels labels;
  while (!text.empty()) {
    if (text.starts_with("...")) {
      for (int d = -ellipsis; d < 0; ++d) labels.push_back(d);
      text.remove_prefix(3);
      continue;
    }
    if (std::isalpha(static_cast<unsigned char>(text[0])) == 0) {
      fail<FormatError>("subscripts must be letters");
    }
    labels.push_back(text[0]);
    text.remove_prefix(1);
  }
  return labels;
}

/// Of one operand and without a sum, PyTorch's result is a permutation of diagonals of it.
View relabelled(const Shape& shape, const Labels& from, const Labels& to) {
  const auto rearranged = [](const Index& index, const Labels& given, const Labels& wanted) {
    Index result;
    for (const int label : wanted) {
      result.push_back(index[std::ranges::find(given, label) - given.begin()]);
    }
    return result;
  };
  return {shape, [=](const Index& index) { return rearranged(index, to, from); },
          [=](const Index& index) -> View::Place {
            const Index first = rearranged(index, from, from);
            Expr on_diagonal = 1;
            for (size_t d = 0; d < index.size(); ++d) {
              on_diagonal = both(on_diagonal, equal(index[d], first[d]));
            }
            return {on_diagonal, rearranged(index, from, to)};
          }};
}

Results einsum(Call& c) {
  c.ignore({"path"});
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string inputs = equation.substr(0, arrow) + ",";
  const Values tensors = c.tensors("tensors");
  if (std::ranges::count(inputs, ',') != std::ssize(tensors)) {
    fail<FormatError>("the equation is not for {} operands", tensors.size());
  }
  std::vector<Operand> operands;
  std::map<int, int> uses;
  int ellipsis = 0;
  for (const Value& x : tensors) {
    const std::string text = inputs.substr(0, inputs.find(','));
    inputs.erase(0, text.size() + 1);
    const int unnamed = x.rank() - static_cast<int>(parse(text, 0).size());
    ellipsis = std::max(ellipsis, unnamed);
    operands.push_back({x, parse(text, unnamed)});
    for (const int label : operands.back().labels) ++uses[label];
  }
  Labels output;
  for (const auto& [label, count] : uses) {
    if (label < 0 || count == 1) output.push_back(label);
  }
  if (arrow != std::string::npos) output = parse(equation.substr(arrow + 2), ellipsis);
  const Value result = Contraction(c, operands).run(output);
  if (operands.size() > 1 || uses.size() != output.size()) return result;
  return relabelled(result.shape(), operands[0].labels, output);
}

Value tensordot(Call& c, const Value& a, const Value& b, const std::vector<int>& dims_a,
                const std::vector<int>& dims_b) {
  if (dims_a.size() != dims_b.size() || (!dims_a.empty() && std::min(a.rank(), b.rank()) == 0)) {
    fail<FormatError>("the dimensions to contract do not pair up");
  }
  Labels left(a.rank());
  Labels right(b.rank());
  std::iota(left.begin(), left.end(), 0);
  std::iota(right.begin(), right.end(), a.rank());
  for (size_t i = 0; i < dims_a.size(); ++i) right[dims_b[i]] = dims_a[i];
  Labels output = joined(left, right);
  std::erase_if(output, [&](int label) { return contains(dims_a, label); });
  return Contraction(c, {{a, left}, {b, right}}).run(output);
}

}  // namespace

void add_einsum(Table& table) {
  table.add_view("aten.einsum", einsum);
  table.add("aten.tensordot", [](Call& c) {
    const Value a = c.tensor("self");
    const Value b = c.tensor("other");
    return tensordot(c, a, b, c.dims("dims_self", a.rank()), c.dims("dims_other", b.rank()));
  });
  table.add("aten.inner", [](Call& c) {
    const Value a = c.tensor("self");
    const Value b = c.tensor("other");
    if (a.rank() == 0 || b.rank() == 0) return a * b;
    return tensordot(c, a, b, {a.rank() - 1}, {b.rank() - 1});
  });
}

}  // namespace pumice::ops

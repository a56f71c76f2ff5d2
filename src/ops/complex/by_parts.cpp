// Operators that take complex numbers by running their real form on the parts: once for a view,
// twice for a linear function, and four times for a product.

#include <algorithm>
#include <bit>

#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/scope.hpp"
#include "ops/lower/strides.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

using Names = std::vector<Call::Name>;
using Arguments = std::vector<const aten::Argument*>;

/// The arguments of these names that the call has, with each item of a list by itself.
Arguments operands_named(Call& c, const Names& names) {
  Arguments found;
  for (const Call::Name name : names) {
    if (!c.has(name)) continue;
    const aten::Argument& argument = c.argument(name);
    const auto* list = std::get_if<aten::Argument::List>(&argument.value);
    for (const aten::Argument& item : list ? std::span(*list) : std::span(&argument, 1)) {
      found.push_back(&item);
    }
  }
  return found;
}

/// Zeros that promote as `x` does.
Value zeros_like(Call& c, const Value& x) {
  return x.is_number() ? Value(0).as(x.dtype()) : c.full(x.shape(), x.dtype(), 0);
}

enum class Part { real, imag, neither };

void put_part(Call& c, Call::StandIns& stand_ins, const Arguments& operands, Part part) {
  for (const aten::Argument* operand : operands) {
    const Complex z = complex_operand(c, *operand);
    const bool is_zero = part == Part::neither || (part == Part::imag && is_real(z));
    stand_ins.insert_or_assign(operand, is_zero              ? zeros_like(c, z.real)
                                        : part == Part::real ? z.real
                                                             : z.imag);
  }
}

/// Runs `real` on one part of `operands`. Of `others`, whose values do not count, it sees the real.
Results on_part(Call& c, const Operator& real, const Arguments& operands, Part part,
                const Arguments& others = {}) {
  Call::StandIns stand_ins;
  put_part(c, stand_ins, others, Part::real);
  put_part(c, stand_ins, operands, part);
  return c.with_stand_ins(std::move(stand_ins), real);
}

Value only_value(const Results& results) {
  const auto* value = results.list.size() == 1 ? std::get_if<Value>(results.list.data()) : nullptr;
  if (value == nullptr) fail<UnsupportedError>("it does not take complex numbers in this form");
  return *value;
}

/// The same view of a complex tensor's pairs.
View of_pairs(const View& view) {
  const auto head = [](const Index& i) { return Index(i.begin(), i.end() - 1); };
  const auto followed = [](Index index, const Expr& last) {
    index.push_back(last);
    return index;
  };
  View pairs = view;
  pairs.is_complex = true;
  pairs.shape.emplace_back(2);
  pairs.order = order_of_pairs(view.order);
  pairs.source = [=](const Index& i) { return followed(view.source(head(i)), i.back()); };
  if (!view.place) return pairs;
  pairs.place = [=](const Index& i) {
    const View::Place place = view.place(head(i));
    return View::Place{place.inside, followed(place.index, i.back())};
  };
  return pairs;
}

/// Makes complex results of what `real` gives for the real parts. `imaginary` gives the others.
Results completed(Call& c, Results results, const std::function<Results()>& imaginary) {
  std::optional<Results> imag;
  for (size_t i = 0; i < results.list.size(); ++i) {
    Result& result = results.list[i];
    if (const auto* view = std::get_if<View>(&result)) {
      if (is_complex(c.scope(), {aten::Ref{subject(c.node(), i)}})) result = of_pairs(*view);
    } else if (const auto* value = std::get_if<Value>(&result)) {
      if (!imag) imag = imaginary();
      result = Complex{*value, std::get<Value>(imag->list.at(i))};
    }
  }
  return results;
}

/// For an operator that is linear in the arguments `names` together, with real coefficients.
ComplexOperator linear_in(Names names) {
  return [names = std::move(names)](Call& c, const Operator& real) {
    const Arguments operands = operands_named(c, names);
    const Arguments shapes = operands_named(c, {"self", "other"});
    Results results = on_part(c, real, operands, Part::real, shapes);
    if (c.has("dtype") && !is_complex(c, "dtype")) return results;
    return completed(c, std::move(results),
                     [&] { return on_part(c, real, operands, Part::imag, shapes); });
  };
}

/// For one whose result, whatever it is filled from, has the dtype of "self" unless it names one.
ComplexOperator filled_from(Call::Name source) {
  return [source](Call& c, const Operator& real) -> Results {
    const Arguments operands = operands_named(c, {source});
    const Arguments model = operands_named(c, {"self"});
    const Value result = only_value(on_part(c, real, operands, Part::real, model));
    const Call::Name decides = c.has("dtype") ? "dtype" : c.has("self") ? "self" : source;
    if (!is_complex(c, decides)) {
      if (result.dtype() == DType::boolean && is_complex(c, source)) {
        return result | only_value(on_part(c, real, operands, Part::imag, model));
      }
      return result;
    }
    if (operands.empty()) return Complex{result};
    return Complex{result, only_value(on_part(c, real, operands, Part::imag, model))};
  };
}

/// For a product of the arguments `factors`, to which an argument "bias" is added. Each choice of a
/// part from every complex factor gives a term, times i for each imaginary one.
Complex expanded_product(Call& c, const Operator& real, const Names& factors,
                         const Call::StandIns& others = {}) {
  constexpr size_t most_factors = 4;
  Arguments operands = operands_named(c, factors);
  std::erase_if(operands, [&](const auto* x) { return !is_complex(c.scope(), *x); });
  if (operands.empty() || operands.size() > most_factors) {
    fail<UnsupportedError>("it takes 1 to {} complex factors", most_factors);
  }
  Complex sum = {0};
  for (unsigned choice = 0; choice < 1U << operands.size(); ++choice) {
    Call::StandIns stand_ins = others;
    for (size_t k = 0; k < operands.size(); ++k) {
      put_part(c, stand_ins, {operands[k]}, (choice >> k & 1) == 0 ? Part::real : Part::imag);
    }
    const Part added = choice == 0 ? Part::real : choice == 1 ? Part::imag : Part::neither;
    put_part(c, stand_ins, operands_named(c, {"bias"}), added);
    const Value term = only_value(c.with_stand_ins(std::move(stand_ins), real));
    const int turns = std::popcount(choice);
    Value& part = turns % 2 == 0 ? sum.real : sum.imag;
    part = turns % 4 < 2 ? part + term : part - term;
  }
  return sum;
}

ComplexOperator product_of(Names factors) {
  return [factors = std::move(factors)](Call& c, const Operator& real) -> Results {
    if (operands_named(c, factors).size() == 1) return linear_in(factors)(c, real);
    return expanded_product(c, real, factors);
  };
}

/// beta * self + alpha * product, as `addmm` and its kin have it.
Results added_product(Call& c, const Operator& real) {
  Call::StandIns plain;
  put_part(c, plain, operands_named(c, {"self"}), Part::neither);
  for (const aten::Argument* factor : operands_named(c, {"alpha", "beta"}))
    plain.emplace(factor, 1);
  const Complex product = expanded_product(
      c, real, {"mat", "vec", "mat1", "mat2", "vec1", "vec2", "batch1", "batch2"}, plain);
  const auto times = [&](Call::Name factor, const Complex& z) {
    return c.has(factor) ? z * complex_operand(c, factor) : z;
  };
  // Where beta is 0, not even a NaN of self gets through.
  const Value is_dropped = c.has("beta") ? is_origin(complex_operand(c, "beta")) : false;
  return times("alpha", product) +
         either_of(is_dropped, {0}, times("beta", complex_operand(c, "self")));
}

/// For a product of two arguments, of which the first is conjugated.
ComplexOperator inner_product_of(Call::Name first, Call::Name second) {
  return [=](Call& c, const Operator& real) {
    const auto term = [&](Part of_first, Part of_second) {
      Call::StandIns stand_ins;
      put_part(c, stand_ins, operands_named(c, {first}), of_first);
      put_part(c, stand_ins, operands_named(c, {second}), of_second);
      return only_value(c.with_stand_ins(std::move(stand_ins), real));
    };
    return Complex{term(Part::real, Part::real) + term(Part::imag, Part::imag),
                   term(Part::real, Part::imag) - term(Part::imag, Part::real)};
  };
}

/// `logspace` is its base to the power of `linspace`.
Results complex_logspace(Call& c, const Operator&) {
  const auto line = [&](Value Complex::* part) {
    const auto end = [&](Call::Name name) {
      return c.full({}, DType::float32, complex_operand(c, name).*part);
    };
    return invoke(c, "aten.linspace.Tensor_Tensor",
                  {{"start", end("start")}, {"end", end("end")}, forwarded(c, "steps")});
  };
  const DType dtype = c.dtype("dtype", DType::float32);
  const Complex exponents = {line(&Complex::real), line(&Complex::imag)};
  const Complex powers = complex_exp(exponents * complex_log({floating(c.tensor("base", 10.0))}));
  return each_part(powers, [&](const Value& x) { return x.to(dtype); });
}

/// For one that converts "self" to its argument "dtype" first, if that is real.
Results of_real_part(Call& c, const Operator& real) {
  if (!c.has("dtype") || is_complex(c, "dtype")) {
    fail<UnsupportedError>("it does not take complex numbers");
  }
  return on_part(c, real, operands_named(c, {"self"}), Part::real);
}

/// For one that sees only the size of each element.
Results of_magnitudes(Call& c, const Operator& real) {
  Call::StandIns stand_ins;
  for (const aten::Argument* operand : operands_named(c, {"self", "other"})) {
    stand_ins.emplace(operand, magnitude(complex_operand(c, *operand)));
  }
  return c.with_stand_ins(std::move(stand_ins), real);
}

/// `view(dtype)` between complex numbers and their parts.
View view_of_parts(Call& c) {
  const Value x = complex_operand(c, "self").real;
  if (c.dtype("dtype") != x.dtype() || x.rank() == 0) {
    fail<UnsupportedError>("use view_as_real or view_as_complex");
  }
  const Shape from = is_complex(c, "self") ? inserted(x.shape(), x.rank(), 2) : x.shape();
  const Expr parts = x.size(-1) * (is_complex(c, "self") ? 2 : 1);
  if (!is_complex(c, "dtype")) return reshape_view(from, replaced(x.shape(), x.rank() - 1, parts));
  c.require(equal(parts % 2, 0), "the last size is {}, which is odd", {parts});
  View view =
      reshape_view(from, inserted(replaced(x.shape(), x.rank() - 1, parts / 2), x.rank(), 2));
  view.is_complex = true;
  return view;
}

Results real_view(Call& c, const Operator& real) {
  if (c.has("dtype")) return view_of_parts(c);
  return linear_in({"self", "tensors"})(c, real);
}

/// The view `plain` of a complex tensor, but of its conjugate.
View conjugated(const View& plain) {
  const auto flip = [](const Value& pairs) {
    return to_pairs(*pairs.call(), conjugate(from_pairs(pairs)));
  };
  View view = plain;
  view.convert = flip;
  view.revert = flip;
  return view;
}

Results conjugate_view(Call& c, const Operator& real) {
  return conjugated(std::get<View>(real_view(c, real).list.at(0)));
}

/// `to` and its kin, from or to a complex dtype.
Results convert_complex(Call& c, const Operator& real) {
  const bool to_complex = is_complex(c, c.has("dtype")   ? "dtype"
                                        : c.has("other") ? "other"
                                                         : "self");
  if (to_complex && is_complex(c, "self")) return linear_in({"self"})(c, real);
  c.ignore({"copy"});
  const Complex z = complex_operand(c, "self");
  const DType dtype = c.has("dtype")
                          ? c.dtype("dtype")
                          : complex_operand(c, c.has("other") ? "other" : "self").real.dtype();
  if (to_complex) return Complex{z.real.to(dtype)};
  return dtype == DType::boolean ? (z.real != 0) | (z.imag != 0) : z.real.to(dtype);
}

/// The variances of the parts add up.
ComplexOperator spread(bool is_root) {
  return [is_root](Call& c, const Operator& real) -> Results {
    const Arguments self = operands_named(c, {"self"});
    const Results first = on_part(c, real, self, Part::real);
    const Results second = on_part(c, real, self, Part::imag);
    const auto parts = [&](size_t i) {
      return Complex{std::get<Value>(first.list.at(i)), std::get<Value>(second.list.at(i))};
    };
    Results results = is_root ? magnitude(parts(0)) : parts(0).real + parts(0).imag;
    if (first.list.size() > 1) results.list.emplace_back(parts(1));
    return results;
  };
}

void add_complex_views(Table& table) {
  table.add_complex(
      "aten.view aten._unsafe_view aten._reshape_alias aten.reshape aten.ravel aten.flatten "
      "aten.unflatten aten.squeeze aten.unsqueeze aten.permute aten.transpose aten.swapdims "
      "aten.swapaxes aten.t aten.numpy_T aten.mT aten.movedim aten.moveaxis aten.expand "
      "aten.broadcast_to aten.alias aten.detach aten.contiguous aten.lift_fresh aten.positive "
      "aten.slice aten.select aten.narrow aten.split aten.unsafe_split aten.split_with_sizes "
      "aten.unsafe_split_with_sizes aten.chunk aten.unsafe_chunk aten.unbind aten.tensor_split "
      "aten.hsplit aten.vsplit aten.dsplit aten.diagonal aten.unfold aten.atleast_1d "
      "aten.atleast_2d aten.atleast_3d aten.broadcast_tensors aten.meshgrid aten.view_as "
      "aten.reshape_as aten.expand_as aten.resolve_conj aten.resolve_neg aten.sym_size "
      "aten.sym_numel",
      real_view);
  table.add_complex("aten.conj aten._conj aten.mH aten.adjoint aten.matrix_H", conjugate_view);
  table.add_complex(
      "aten.dropout aten.feature_dropout aten.alpha_dropout aten.feature_alpha_dropout",
      [](Call& c, const Operator& real) {
        if (c.flag("train", false) && c.constant("p") != 0) {
          fail<UnsupportedError>("it cannot drop complex numbers");
        }
        return linear_in({"input", "self"})(c, real);
      });
  table.add_complex("aten.to aten.type_as aten._to_copy", convert_complex);
}

void add_complex_movement(Table& table) {
  table.add_complex(
      "aten.clone aten._reshape_copy aten.repeat aten.tile aten.flip aten.flipud aten.fliplr "
      "aten.roll aten.rot90 aten.tril aten.triu aten.diag aten.diag_embed aten.diagflat "
      "aten.reflection_pad1d aten.reflection_pad2d aten.reflection_pad3d aten.replication_pad1d "
      "aten.replication_pad2d aten.replication_pad3d aten._pad_circular aten.index "
      "aten._unsafe_index aten.index_select aten.gather aten.take aten.take_along_dim "
      "aten.masked_select "
      "aten.repeat_interleave aten.pixel_shuffle aten.pixel_unshuffle aten.im2col aten.col2im "
      "aten.fft_fftshift aten.fft_ifftshift aten.sum aten.mean aten.cumsum aten.trace "
      "aten.nan_to_num",
      linear_in({"self"}));
  table.add_complex(
      "aten.cat aten.concat aten.concatenate aten.stack aten.hstack aten.vstack aten.row_stack "
      "aten.dstack aten.column_stack aten.block_diag",
      linear_in({"tensors"}));
  table.add_complex("aten.pad aten.constant_pad_nd aten.masked_fill aten.index_fill",
                    linear_in({"self", "value"}));
  table.add_complex("aten.slice_scatter aten.select_scatter aten.diagonal_scatter aten.scatter_add",
                    linear_in({"self", "src"}));
  table.add_complex("aten.index_put aten._unsafe_index_put aten._index_put_impl",
                    linear_in({"self", "values"}));
  table.add_complex("aten.index_copy aten.index_add", linear_in({"self", "source"}));
  table.add_complex("aten.masked_scatter aten.put", linear_in({"self", "source"}));
  table.add_complex("aten.channel_shuffle aten.sum_to_size", linear_in({"self"}));
  table.add_complex("aten.cartesian_prod", linear_in({"tensors"}));
  table.add_complex("aten.scatter", [](Call& c, const Operator& real) {
    if (c.text("reduce", "add") != "add")
      fail<UnsupportedError>("complex numbers can only be added");
    return linear_in({"self", "src", "value"})(c, real);
  });
  table.add_complex("aten.where", linear_in({"self", "other"}));
  table.add_complex("aten.embedding", linear_in({"weight"}));
}

void add_complex_factories(Table& table) {
  table.add_complex(
      "aten.zeros aten.zeros_like aten.new_zeros aten.zero aten.empty aten.empty_like "
      "aten.new_empty aten.ones aten.ones_like aten.new_ones aten.eye "
      "aten.empty_strided aten.new_empty_strided aten.empty_permuted",
      filled_from({}));
  table.add_complex("aten.full aten.full_like aten.new_full", filled_from("fill_value"));
  table.add_complex("aten.linspace", linear_in({"start", "end"}));
  table.add_complex("aten.logspace", complex_logspace);
  table.add_complex("aten.scalar_tensor", filled_from("s"));
  table.add_complex("aten.fill", filled_from("value"));
  table.add_complex("aten.copy", filled_from("src"));
}

void add_complex_products(Table& table) {
  table.add_complex(
      "aten.matmul aten.linalg_matmul aten.mm aten.bmm aten.mv aten.dot aten.outer aten.ger "
      "aten.kron aten.inner aten.tensordot aten.cross aten.linalg_cross",
      product_of({"self", "other", "mat2", "vec", "vec2", "tensor"}));
  table.add_complex("aten.einsum", product_of({"tensors"}));
  table.add_complex("aten.vdot", inner_product_of("self", "other"));
  table.add_complex("aten.linalg_vecdot", inner_product_of("x", "y"));
  table.add_complex("aten.addmm aten.addmv aten.addr aten.baddbmm aten.addbmm", added_product);
  table.add_complex(
      "aten.linear aten.convolution aten.conv1d aten.conv2d aten.conv3d aten.conv_transpose1d "
      "aten.conv_transpose2d aten.conv_transpose3d",
      product_of({"input", "weight"}));
}

}  // namespace

void add_complex_by_parts(Table& table) {
  add_complex_views(table);
  add_complex_movement(table);
  add_complex_factories(table);
  add_complex_products(table);
  table.add_complex("aten.softmax aten.log_softmax", of_real_part);
  table.add_complex("aten.var aten.var_mean", spread(false));
  table.add_complex("aten.std aten.std_mean", spread(true));
  table.add_complex(
      "aten.linalg_vector_norm aten.norm aten.any aten.all aten.count_nonzero "
      "aten.logical_not aten.logical_and aten.logical_or aten.logical_xor",
      of_magnitudes);
}

}  // namespace pumice::ops

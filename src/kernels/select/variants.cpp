// A sample node for each template, to see its shaders without a model.
#include "kernels/select/variants.hpp"

#include <algorithm>
#include <map>

#include "ir/fail.hpp"
#include "kernels/axis.hpp"
#include "kernels/context.hpp"
#include "shader/embedded.hpp"

namespace pumice::kernels {
namespace {

struct Settings {
  std::string name;
  DType dtype = DType::float16;
  Storage storage = Storage::buffer;
  /// The packed dimension, of three.
  int packed = 2;
  bool dynamic = false;
};

std::vector<Settings> vary(const Settings& base, const std::string& over, const std::string& file) {
  std::vector<Settings> variations;
  auto add = [&](std::string_view word) -> Settings& {
    variations.push_back(base);
    variations.back().name += fmt::format("_{}", word);
    return variations.back();
  };
  if (over == "dtype") {
    for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
      add(name_of(static_cast<DType>(i))).dtype = static_cast<DType>(i);
    }
  } else if (over == "storage") {
    for (Storage storage : {Storage::buffer, Storage::texture})
      add(name_of(storage)).storage = storage;
  } else if (over == "packing") {
    add("width").packed = 2;
    add("height").packed = 1;
    add("channels").packed = 0;
  } else if (over == "parameters") {
    add("push").dynamic = false;
    add("uniform").dynamic = true;
  } else {
    fail<Error>("{}.glsl: there is no variant '{}'", file, over);
  }
  return variations;
}

/// Builds a node of rank 3 and its tensors.
class Sample {
 public:
  Sample(const Context& context, const Settings& settings, Kind kind, Shape inner = {})
      : context_(context), settings_(settings) {
    const Expr size = settings.dynamic ? Expr::symbol(0, "size", {0, 4096}) : Expr(1024);
    node = {
        .kind = kind, .shape = {64, 64, 64}, .dtype = settings.dtype, .inner = std::move(inner)};
    node.shape[kind == Kind::attention ? 1 : other(1)] = size;
    node.body = Term::result(settings.dtype);
  }

  int other(int step) const { return (settings_.packed + step) % 3; }

  /// A load from a new tensor over these index variables, packed along the last of them.
  Term input(const std::vector<int>& ids) const {
    const Shape domain = node.domain();
    Index index;
    for (int id : ids) index.push_back(Expr::index(id, domain[id]));
    return Term::load(tensor(Axis::of(ids, domain).sizes, sequence(0, ids.size())), settings_.dtype,
                      index);
  }

  /// Weights by column and k, eight to a word.
  Term int4_weights(int column, int k) const {
    const Shape domain = node.domain();
    const Index at = variables(domain);
    const TensorId words =
        context_.scratch({domain[column], domain[k] / 8}, Layout::dense(DType::int32, 2));
    return apply(Op::field, {Term::load(words, DType::int32, {at[column], at[k] / 8}),
                             Term::index(4 * (at[k] % 8)), 4});
  }

  /// A load from an image whose first two dimensions slide under the window 3 and 4.
  Term image() const {
    const Shape domain = node.domain();
    const Index at = variables(domain);
    return Term::load(tensor({domain[0] + 2, domain[1] + 2, domain[5]}, {0, 1, 2}), settings_.dtype,
                      {at[0] + at[3], at[1] + at[4], at[5]});
  }

  void finish() const {
    const bool own_order = node.kind == Kind::attention;
    add_node(
        context_, node,
        tensor(node.shape, own_order ? sequence(0, 3) : std::vector{other(1), other(2), other(0)}));
  }

  Node node;

 private:
  TensorId tensor(const Shape& shape, std::vector<int> order) const {
    return context_.scratch(shape, {settings_.storage, settings_.dtype, std::move(order), true});
  }

  const Context& context_;
  const Settings& settings_;
};

void add_convolution_sample(const Context& context, const Settings& settings, bool half_operands) {
  Sample sample(context, settings, Kind::matmul, {3, 3, 64});
  sample.node.operands = {{Role::lhs, sample.image()}, {Role::rhs, sample.input({2, 3, 4, 5})}};
  sample.node.half_operands = half_operands;
  sample.finish();
}

void add_sort_sample(const Context& context, const Settings& settings) {
  Sample sample(context, settings, Kind::sort, {4096});
  Node& node = sample.node;
  node.shape[settings.packed] = node.inner[0];
  node.axes = {settings.packed};
  const Term element = sample.input({sample.other(1), sample.other(2), 3});
  const bool is_key = element.type() == DType::int32 || element.type() == DType::int64;
  node.operands = {{Role::element, is_key ? element : cast(element, DType::int32)}};
  node.body = cast(Term::result(DType::int32), settings.dtype);
  sample.finish();
}

void add_pairwise_sample(const Context& context, const Settings& settings) {
  Sample sample(context, settings, Kind::reduce, {64});
  const Term difference =
      sample.input({sample.other(1), sample.other(2), 3}) - sample.input({settings.packed, 3});
  sample.node.operands = {{Role::element, difference * difference}};
  sample.finish();
}

void add_fourier_sample(const Context& context, const Settings& settings) {
  Sample sample(context, settings, Kind::fourier);
  sample.node.shape[settings.packed] = 2 * 840;
  sample.node.axes = {settings.packed};
  sample.node.exponent_sign = -1;
  const Term element = sample.input({sample.other(1), sample.other(2), settings.packed});
  sample.node.operands = {{Role::element, element}};
  sample.finish();
}

void add_moments_sample(const Context& context, const Settings& settings) {
  Sample sample(context, settings, Kind::moments, {4096});
  sample.node.shape[settings.packed] = 2;
  sample.node.operands = {{Role::element, sample.input({sample.other(1), 3, sample.other(2)})}};
  sample.finish();
}

void add_sample(const Context& context, const Settings& settings, const std::string& name) {
  if (name == "winograd" || name == "coopmat_conv") {
    return add_convolution_sample(context, settings, name == "coopmat_conv");
  }
  if (name == "sort" || name == "merge_runs") return add_sort_sample(context, settings);
  if (name == "fourier") return add_fourier_sample(context, settings);
  if (name == "moments") return add_moments_sample(context, settings);
  if (name == "pairwise") return add_pairwise_sample(context, settings);
  const bool matmul = name.ends_with("_gemm") || name == "gemv" || name == "quantize_activations";
  const bool attention = name.ends_with("_attention");
  if (!is_float(settings.dtype) && (matmul || attention || name == "row")) return;
  static const std::map<std::string, Kind> kinds{
      {"reduce", Kind::reduce}, {"row", Kind::row}, {"scan", Kind::scan}, {"search", Kind::search}};
  const Kind kind = matmul                 ? Kind::matmul
                    : attention            ? Kind::attention
                    : kinds.contains(name) ? kinds.at(name)
                                           : Kind::map;
  Sample sample(context, settings, kind,
                attention ? Shape{name == "merge_attention" ? 4096 : 256, 64}
                : matmul || kind == Kind::reduce || kind == Kind::search ? Shape{1024}
                                                                         : Shape{});
  Node& node = sample.node;
  const int a = sample.other(1);
  const int b = sample.other(2);
  const int packed = settings.packed;
  if (name == "gemv") node.shape[b] = 1;
  if (name == "decode_attention" || name == "merge_attention") {
    node.shape[0] = node.shape[1];
    node.shape[1] = 1;
  }
  node.half_operands = context.fast || name.starts_with("coopmat_") || name == "staged_attention";
  node.combine = matmul ? Op::add : Op::maximum;
  node.axes = {packed};
  if (matmul) {
    const Term lhs = sample.input({a, b, 3});
    const Term rhs = name == "gemv" ? sample.input({a, packed, 3})
                     : name.ends_with("int8_gemm") || name == "quantize_activations"
                         ? sample.int4_weights(packed, 3)
                         : sample.input({packed, 3});
    node.operands = {{Role::lhs, lhs}, {Role::rhs, rhs}};
  } else if (attention) {
    node.operands = {{Role::query, sample.input({0, 1, 4})},
                     {Role::key, sample.input({0, 3, 4})},
                     {Role::value, sample.input({0, 3, 2})},
                     {Role::score, Term::result(DType::float32)}};
  } else if (kind == Kind::search) {
    node.operands = {
        {Role::element, apply(Op::less, {sample.input({3}), sample.input({a, b, packed})})}};
  } else if (kind == Kind::map) {
    node.body =
        sample.input(name == "transpose" ? std::vector{packed, a, b} : std::vector{b, a, packed});
  } else {
    node.operands = {
        {Role::element, sample.input(kind == Kind::reduce ? std::vector{a, b, 3, packed}
                                                          : std::vector{a, b, packed})}};
  }
  if (name == "update") node.overwrites = sample.input({0, 1, 2}).node();
  if (kind == Kind::search) node.body = cast(Term::result(DType::int32), settings.dtype);
  sample.finish();
}

Target desktop() {
  return Target{.features = {Feature::fp16_arithmetic, Feature::int8_arithmetic,
                             Feature::integer_dot, Feature::matrices},
                .fast_integer_dot = true,
                .matrix_shapes = {{16, 16, 16},
                                  {16, 16, 16, DType::float16, DType::float16},
                                  {16, 16, 32, DType::int8, DType::int32}},
                .compute_units = 32,
                .max_invocations = 1024,
                .shared_bytes = 49152,
                .storage_buffers = 32,
                .binding_bytes = int64_t{1} << 32}
      .with_subgroups(32);
}

}  // namespace

std::vector<Variant> all_variants() {
  std::vector<Variant> variants;
  for (const shader::EmbeddedFile& file : shader::embedded_files()) {
    const shader::Template& source =
        shader::find_template(file.name.substr(0, file.name.rfind('.')));
    if (source.variants.empty()) continue;
    std::vector<Settings> variations{{source.name}};
    for (const std::string& over : source.variants) {
      std::vector<Settings> next;
      for (const Settings& settings : variations)
        std::ranges::copy(vary(settings, over, source.name), std::back_inserter(next));
      variations = std::move(next);
    }
    Target target = desktop();
    target.forced = {source.name == "quantize_activations" ? "int8_gemm" : source.name};
    const bool fast = source.name == "fp16_gemm" || target.forced[0].ends_with("int8_gemm");
    const std::vector<Symbol> symbols{{"size", {0, 4096}, 1024}};
    for (const Settings& settings : variations) {
      Program program;
      ShapeClass shapes({1024});
      add_sample({target, symbols, shapes, program, 0, fast}, settings, source.name);
      for (Kernel& kernel : program.kernels) {
        if (kernel.shader.name == source.name)
          variants.push_back({settings.name, std::move(kernel.shader)});
      }
    }
  }
  return variants;
}

}  // namespace pumice::kernels

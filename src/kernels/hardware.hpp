#pragma once

#include "ir/target.hpp"

// What matters to a kernel's speed, and Vulkan does not tell. It goes by the vendor.
namespace pumice::kernels {

/// Of 32 bits, for all the threads of a compute unit. The cost models assume it of every GPU.
constexpr double registers_per_unit = 65536;

/// How many 32-bit registers a thread may use before it spills, or leaves too few threads resident
/// to hide the waits for memory. A `subgroup_size` of 1 leaves that size to the driver.
int registers_per_thread(const Target& target, int subgroup_size = 1);

/// Whether two halves share a register and an instruction. On Intel each takes its own.
bool packs_halves(const Target& target);
/// Whether to unroll the steps of an inner loop. Intel's compiler would keep an address for each,
/// and a CPU's would take seconds.
bool unrolls_steps(const Target& target);
/// Whether shared memory has room for enough such workgroups that some work while others wait.
bool hides_waits(const Target& target, int threads, int subgroup_size, int shared_bytes);

int matrix_subgroup_size(const Target& target);
/// As `registers_per_thread`, for a kernel on matrix cores, which needs fewer threads to keep them
/// busy.
int matrix_registers_per_thread(const Target& target);
/// How many of those an fp16 operand of this shape takes.
double matrix_operand_registers(const Target& target, const MatrixShape& matrix);

/// What to multiply an estimate by, so that a kernel that needs more is the last resort.
double spill_factor(const Target& target, double registers, int subgroup_size = 1);

/// The sizes of subgroup that a workgroup of `threads` can be made of, ascending; or only 1.
std::vector<int> subgroup_sizes(const Target& target, int threads);

/// False where shared memory is ordinary memory behind the same cache, as on Mali.
bool has_shared_memory(const Target& target);

}  // namespace pumice::kernels

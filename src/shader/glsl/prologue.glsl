// What every shader starts with. The generator defines GROUP_SIZE, TEXTURE_WIDTH, SOFTWARE (the
// device is a CPU), SUBGROUP_SIZE (1 without subgroups) and a macro for each feature.
// KEEPS_SUBNORMALS says that conversions of fp16 do, and NATIVE_HALF that they also round to even.
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_samplerless_texture_functions : require

layout(local_size_x = GROUP_SIZE) in;

// For loops that are unrolled only for speed. A CPU's driver takes seconds to compile the result.
#if SOFTWARE
#define UNROLL_ON_GPU [[dont_unroll]]
#else
#define UNROLL_ON_GPU [[unroll]]
#endif

// Grids fold across axes to stay within the device's limits, and may then have groups to spare.
int group_index() {
  uvec3 id = gl_WorkGroupID;
  return int(id.x + gl_NumWorkGroups.x * (id.y + gl_NumWorkGroups.y * id.z));
}

// Consecutive threads share a subgroup, which Vulkan does not promise of local indices.
int thread_index() {
#if SUBGROUP_SIZE > 1
  return int(gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID);
#else
  return int(gl_LocalInvocationIndex);
#endif
}

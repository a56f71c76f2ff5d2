#version 450

// One triangle that covers the frame, which runs from -1 to 1.
layout(location = 0) out vec2 place;

void main() {
  place = vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4 - 1;
  gl_Position = vec4(place, 0, 1);
}

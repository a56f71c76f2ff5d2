#version 450

// A red ball on a chequered floor, under a blue sky.
layout(location = 0) in vec2 place;
layout(location = 0) out vec4 pixel;

const vec3 ball = vec3(0.5, 0, 4);
const vec3 sun = normalize(vec3(-1, 2, -1));

// How far along the ray the ball is, or else a negative number.
float to_ball(vec3 origin, vec3 ray) {
  float along = dot(ball - origin, ray);
  float inside = 1 + along * along - dot(ball - origin, ball - origin);
  return inside < 0 ? -1 : along - sqrt(inside);
}

vec3 seen_at(vec2 at) {
  vec3 ray = normalize(vec3(at.x * 16 / 9, -at.y, 2.2));
  float distance = to_ball(vec3(0), ray);
  if (distance > 0) {
    vec3 normal = distance * ray - ball;
    float shine = pow(max(dot(reflect(ray, normal), sun), 0), 40);
    return vec3(0.9, 0.15, 0.1) * (0.25 + 0.75 * max(dot(normal, sun), 0)) + shine;
  }
  vec3 sky = mix(vec3(0.8, 0.9, 1), vec3(0.2, 0.4, 0.9), 2 * max(ray.y, 0));
  if (ray.y >= 0) return sky;
  vec3 ground = ray / -ray.y;
  vec3 tile = mod(floor(ground.x) + floor(ground.z), 2) < 1 ? vec3(0.9, 0.85, 0.7) : vec3(0.15, 0.3, 0.2);
  return mix(sky, tile * (to_ball(ground, sun) > 0 ? 0.5 : 1), exp(-0.05 * ground.z));
}

void main() {
  vec3 sum = vec3(0);
  for (int i = 0; i < 16; ++i) {
    vec2 offset = (vec2(i % 4, i / 4) - 1.5) / 4;
    sum += seen_at(place + offset * vec2(dFdx(place.x), dFdy(place.y)));
  }
  pixel = vec4(sum / 16, 1);
}

// Draws a robot and its ground with WebGL. Drag to orbit; scroll, once it has the focus, to zoom.
"use strict";

const decodeFloat32Array = ({ bdata }) => new Float32Array(Uint8Array.from(atob(bdata), (c) => c.charCodeAt(0)).buffer);

const VERTEX_SHADER = `#version 300 es
  layout(location = 0) in vec3 point;
  layout(location = 1) in vec3 normal;
  uniform vec3 position, eye;
  uniform vec4 rotation;
  uniform mat3 axes;
  uniform vec3 projection;  // x and y scale, and the depth range of an orthographic view or 0 for perspective
  out vec3 world, worldNormal;
  vec3 rotate(vec3 v) { return v + 2. * cross(rotation.yzw, cross(rotation.yzw, v) + rotation.x * v); }
  void main() {
    world = position + rotate(point);
    worldNormal = rotate(normal);
    vec3 viewPosition = (world - eye) * axes;
    gl_Position = projection.z > 0. ? vec4(viewPosition.xy * projection.xy, viewPosition.z / projection.z, 1.) : vec4(viewPosition.xy * projection.xy, viewPosition.z - .2, viewPosition.z);
  }`;

const FRAGMENT_SHADER = `#version 300 es
  precision highp float;
  in vec3 world, worldNormal;
  uniform vec3 colour, target, viewer, sunProjection;
  uniform mat3 sunAxes;
  uniform float size, isGround;
  uniform highp sampler2DShadow shadows;
  out vec4 pixel;
  void main() {
    vec3 flatNormal = cross(dFdx(world), dFdy(world)), toViewer = normalize(viewer - world);
    vec3 n = normalize(length(worldNormal) > .1 ? worldNormal : flatNormal), toSun = -sunAxes[2];
    vec3 s = (world + .012 * size * n - target) * sunAxes;
    s = vec3(s.xy * sunProjection.xy, s.z / sunProjection.z) * .5 + .5;
    float lit = 0.;
    for (float i = 0.; i < 4.; i++) lit += texture(shadows, s + vec3(cos(1.57 * i), sin(1.57 * i), 0.) * .0012) / 4.;
    lit = max(lit, smoothstep(.42, .5, length(s.xy - .5)));
    vec2 cell = world.xy / .5, lines = abs(fract(cell - .5) - .5) / (fwidth(cell) + 1e-5);
    vec3 base = colour * (1. - .1 * isGround * step(.3, n.z) * (1. - min(min(lines.x, lines.y), 1.)));
    vec3 shaded = base * (.5 + .16 * n.z + .42 * lit * max(dot(n, toSun), 0.) + .2 * (1. - isGround) * dot(n, toViewer));
    shaded += (1. - isGround) * .22 * lit * pow(max(dot(n, normalize(toSun + toViewer)), 0.), 36.);
    pixel = vec4(mix(shaded, vec3(.953, .961, .973), smoothstep(5., 22., distance(world, target) / size)), 1.);
  }`;

const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

function rotate([w, ...axis], v) {
  const halfDelta = cross(axis, cross(axis, v).map((c, i) => c + w * v[i]));
  return v.map((c, i) => c + 2 * halfDelta[i]);
}

/** Return the right, up and forward vectors of a view from this azimuth and elevation. */
function computeViewAxes(azimuth, elevation) {
  const horizontal = Math.cos(elevation);
  const forward = [-horizontal * Math.cos(azimuth), -horizontal * Math.sin(azimuth), -Math.sin(elevation)];
  const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
  return [...right, ...cross(right, forward), ...forward];
}

/** Return triangles over a grid of vertices, each a point and a normal. A zero normal selects flat shading. */
function triangulateGrid(rows, columns, vertex) {
  const corners = [[0, 0], [0, 1], [1, 1], [0, 0], [1, 1], [1, 0]];
  const vertices = [];
  for (let row = 0; row < rows - 1; row++)
    for (let column = 0; column < columns - 1; column++)
      for (const [r, c] of corners) vertices.push(vertex(row + r, column + c));
  return vertices;
}

/** Revolve a profile of (radius, z, radial normal, axial normal) about z, and then scale it. */
function revolveProfile(profile, scale = [1, 1, 1], sides = 24, columnOffset = 0) {
  return triangulateGrid(profile.length, sides + 1, (row, column) => {
    const [radius, z, outward, upward] = profile[row], angle = (2 * Math.PI * (column + columnOffset)) / sides;
    const toCartesian = (r, h) => [r * Math.cos(angle), r * Math.sin(angle), h];
    const normal = toCartesian(outward, upward).map((c, i) => c / scale[i]), length = Math.hypot(...normal) || 1;
    return [toCartesian(radius, z).map((c, i) => c * scale[i]), normal.map((c) => c / length)];
  });
}

const buildArc = (radius, z, startQuadrant) =>
  Array.from({ length: 9 }, (_, i) => {
    const angle = ((startQuadrant + i / 8) * Math.PI) / 2;
    return [radius * Math.cos(angle), z + radius * Math.sin(angle), Math.cos(angle), Math.sin(angle)];
  });
const buildCapsuleProfile = (radius, halfLength) => [...buildArc(radius, -halfLength, -1), ...buildArc(radius, halfLength, 0)];
const buildCylinderProfile = (r, h, n) => [[0, -h, 0, -n], [r, -h, 0, -n], [r, -h, n, 0], [r, h, n, 0], [r, h, 0, n], [0, h, 0, n]];

const MESH_BUILDERS = {
  sphere: ({ size }) => revolveProfile(buildCapsuleProfile(size[0], 0)),
  capsule: ({ size }) => revolveProfile(buildCapsuleProfile(size[0], size[1])),
  ellipsoid: ({ size }) => revolveProfile(buildCapsuleProfile(1, 0), size, 32),
  cylinder: ({ size }) => revolveProfile(buildCylinderProfile(size[0], size[1], 1)),
  box: ({ size }) => revolveProfile(buildCylinderProfile(Math.SQRT2, 1, 0), size, 4, 0.5),
  plane: () => triangulateGrid(21, 21, (row, column) => [[4 * (column - 10), 4 * (row - 10), 0], [0, 0, 1]]),
  mesh({ triangles }) {
    const coordinates = decodeFloat32Array(triangles);
    return Array.from({ length: coordinates.length / 3 }, (_, i) => [[...coordinates.subarray(3 * i, 3 * i + 3)], [0, 0, 0]]);
  },
  hfield({ size, grid: [rows, columns], heights }) {
    const z = decodeFloat32Array(heights), toCoordinate = (index, count, halfLength) => halfLength * ((2 * index) / (count - 1) - 1);
    return triangulateGrid(rows, columns, (r, c) => [
      [toCoordinate(c, columns, size[0]), toCoordinate(r, rows, size[1]), size[2] * z[r * columns + c]],
      [0, 0, 0],
    ]);
  },
};

class Scene {
  static SHADOW_PIXELS = 1024;

  constructor(canvas) {
    const gl = (this.gl = canvas.getContext("webgl2"));
    this.canvas = canvas;
    if (!gl) {
      canvas.replaceWith("This browser has no WebGL, so it cannot show the robot.");
      return;
    }
    this.view = { azimuth: -1.0, elevation: 0.33, distance: 3.7 };
    this.colourPass = this.linkProgram(FRAGMENT_SHADER);
    this.shadowPass = this.linkProgram("#version 300 es\nvoid main() {}");
    gl.bindTexture(gl.TEXTURE_2D, (this.shadowTexture = gl.createTexture()));
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.DEPTH_COMPONENT24, Scene.SHADOW_PIXELS, Scene.SHADOW_PIXELS);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_COMPARE_MODE, gl.COMPARE_REF_TO_TEXTURE);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
    gl.bindFramebuffer(gl.FRAMEBUFFER, (this.shadowBuffer = gl.createFramebuffer()));
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.TEXTURE_2D, this.shadowTexture, 0);
    gl.enable(gl.DEPTH_TEST);

    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      this.view.azimuth -= event.movementX / 150;
      this.view.elevation = Math.min(Math.max(this.view.elevation + event.movementY / 200, 0.02), 1.5);
      this.redraw();
    });
    const zoom = (event) => {
      if (document.activeElement !== canvas) return;
      event.preventDefault();
      this.view.distance = Math.min(Math.max(this.view.distance * Math.exp(event.deltaY / 800), 1.2), 16);
      this.redraw();
    };
    canvas.addEventListener("wheel", zoom, { passive: false });
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  linkProgram(fragmentShader) {
    const gl = this.gl, program = gl.createProgram(), locations = {};
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, fragmentShader]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
    const set = (values) => {
      for (const [name, value] of Object.entries(values)) {
        const location = (locations[name] ??= gl.getUniformLocation(program, name));
        if (value.length === 9) gl.uniformMatrix3fv(location, false, value);
        else gl[`uniform${value.length}fv`](location, value);
      }
    };
    return { program, set };
  }

  uploadVertices(vertices) {
    const gl = this.gl, array = gl.createVertexArray();
    gl.bindVertexArray(array);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, new Float32Array(vertices.flat(2)), gl.STATIC_DRAW);
    for (const location of [0, 1]) {
      gl.enableVertexAttribArray(location);
      gl.vertexAttribPointer(location, 3, gl.FLOAT, false, 24, 12 * location);
    }
    return { array, count: vertices.length };
  }

  load({ shapes, size }) {
    if (!this.gl) return;
    this.size = size;
    this.poses = this.targetHeight = undefined;
    this.meshes = shapes.map((shape) => {
      const toBodyFrame = ([point, normal]) => [
        rotate(shape.quat, point).map((c, i) => c + shape.pos[i]),
        rotate(shape.quat, normal),
      ];
      const groundColour = shape.kind === "box" ? [0.8, 0.84, 0.9] : [0.9, 0.915, 0.935];
      const colour = shape.body ? shape.rgba.slice(0, 3) : groundColour;
      return { ...shape, colour, ...this.uploadVertices(MESH_BUILDERS[shape.kind](shape).map(toBodyFrame)) };
    });
    this.marker = { body: -1, colour: [0.95, 0.3, 0.15], ...this.uploadVertices(revolveProfile(buildCylinderProfile(0.013 * size, 0.035 * size, 1), undefined, 8)) };
  }

  /** `poses` holds a position and a quaternion for each body; `markers` are points to mark. */
  show(poses, markers = []) {
    Object.assign(this, { poses, markers });
    this.redraw();
  }

  redraw() {
    this.animationFrameId ??= requestAnimationFrame(() => {
      this.animationFrameId = undefined;
      if (this.gl && this.poses) this.draw();
    });
  }

  drawMeshes({ set }, target) {
    const gl = this.gl, identity = [1, 0, 0, 0];
    const draw = (mesh, position, rotation) => {
      set({ position, rotation, colour: mesh.colour, isGround: [+!mesh.body] });
      gl.bindVertexArray(mesh.array);
      gl.drawArrays(gl.TRIANGLES, 0, mesh.count);
    };
    for (const mesh of this.meshes) {
      const pose = this.poses.slice(7 * mesh.body, 7 * mesh.body + 7);
      draw(mesh, mesh.kind === "plane" ? [target[0], target[1], 0] : pose.slice(0, 3), pose.slice(3));
    }
    for (const marker of this.markers) draw(this.marker, marker, identity);
  }

  draw() {
    const { gl, canvas, size, view, poses } = this;
    // The camera follows the middle of the robot's height, low-pass filtered to remove the gait's oscillation.
    const heights = poses.filter((_, i) => i > 7 && i % 7 === 2), goalHeight = Math.min(...heights) + 0.14 * size;
    this.targetHeight = Math.abs(goalHeight - this.targetHeight) < size / 3 ? this.targetHeight + 0.08 * (goalHeight - this.targetHeight) : goalHeight;
    const target = [poses[7], poses[8], this.targetHeight];
    const sunAxes = computeViewAxes(-0.5, 1.0), sunProjection = [0.4 / size, 0.4 / size, 10 * size];

    gl.bindTexture(gl.TEXTURE_2D, null);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.shadowBuffer);
    gl.viewport(0, 0, Scene.SHADOW_PIXELS, Scene.SHADOW_PIXELS);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    gl.useProgram(this.shadowPass.program);
    this.shadowPass.set({ eye: target, axes: sunAxes, projection: sunProjection });
    this.drawMeshes(this.shadowPass, target);

    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((n) => Math.round(n * devicePixelRatio) || 1);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const axes = computeViewAxes(view.azimuth, view.elevation), eye = target.map((c, i) => c - size * view.distance * axes[6 + i]);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.bindTexture(gl.TEXTURE_2D, this.shadowTexture);
    gl.viewport(0, 0, width, height);
    gl.clearColor(0.953, 0.961, 0.973, 1);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.useProgram(this.colourPass.program);
    this.colourPass.set({ eye, viewer: eye, axes, projection: [(3.4 * height) / width, 3.4, 0], target, sunAxes, sunProjection, size: [size] });
    this.drawMeshes(this.colourPass, target);
  }
}

/** Create a gauge for each command, with its commanded and true value. Return the function that updates them. */
function createGauges(panel, gauges) {
  const template = document.getElementById("gauge").content.firstElementChild;
  const rows = gauges.map(() => template.cloneNode(true));
  panel.replaceChildren(...rows);
  return (command, trueValue) =>
    gauges.forEach(({ name, unit, range: [low, high] }, i) => {
      const [label, reading, commanded, actual] = rows[i].querySelectorAll(".name, .reading, .commanded, .actual");
      const span = high - low || 1, toPercent = (value) => Math.min(Math.max(50 + (80 * (value - (low + high) / 2)) / span, 0), 100);
      label.textContent = name;
      reading.textContent = `${trueValue[i].toFixed(2)} of ${command[i].toFixed(2)} ${unit}`;
      commanded.style.left = `${toPercent(command[i])}%`;
      actual.style.left = `${toPercent(trueValue[i])}%`;
    });
}

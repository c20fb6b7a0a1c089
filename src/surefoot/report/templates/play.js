// Sends the state of the keys and sliders to the server (see TeleopInput), and renders the frames that it returns.
"use strict";

// Unit vectors in the heading frame: forward and to the left.
const PUSH_DIRECTIONS = { KeyI: [1, 0], KeyK: [-1, 0], KeyJ: [0, 1], KeyL: [0, -1] };
const RESET_CODE = "KeyR";
const SPEED_WINDOW_S = 3;
// Each body has seven pose values, and the base follows the world body.
const BASE_POSE_OFFSET = 7;

const getElement = (id) => document.getElementById(id);

// Returns { [KeyboardEvent.code]: { [command name]: ±1 } }.
function readKeyInputsByCode() {
  const inputsByCode = {};
  for (const [name, binding] of Object.entries(JSON.parse(getElement("key-bindings").textContent))) {
    for (const code of binding.increase_codes) inputsByCode[code] = { [name]: 1 };
    for (const code of binding.decrease_codes) inputsByCode[code] = { [name]: -1 };
  }
  return inputsByCode;
}

const keyInputsByCode = readKeyInputsByCode();
const commandSliders = [...document.querySelectorAll("input[data-command]")];
const scene = new Scene(getElement("view"));
const socket = new WebSocket(`ws://${location.host}/drive`);
const pressedCodes = new Set();
let updateGauges;
let recentFrames = [];

// `events` holds the fields that apply once: a reset or a push.
function sendInput(events = {}) {
  if (socket.readyState !== WebSocket.OPEN) return;
  const input = {
    controller: getElement("controller").value,
    terrain: getElement("terrain").value,
    key_inputs: Object.assign({}, ...[...pressedCodes].map((code) => keyInputsByCode[code])),
    slider_values: Object.fromEntries(commandSliders.map((slider) => [slider.dataset.command, slider.valueAsNumber])),
    ...events,
  };
  socket.send(JSON.stringify(input));
}

// Shows the simulated time and, after one second of frames, its rate relative to the wall clock.
function updateClock(simulatedS) {
  const wallS = performance.now() / 1000;
  recentFrames = recentFrames.filter((frame) => frame.wallS > wallS - SPEED_WINDOW_S && frame.simulatedS < simulatedS);
  recentFrames.push({ wallS, simulatedS });
  const [oldest] = recentFrames;
  let text = `${simulatedS.toFixed(1)} s`;
  if (wallS - oldest.wallS > 1) {
    const realTimeFactor = (simulatedS - oldest.simulatedS) / (wallS - oldest.wallS);
    text += `, ${realTimeFactor.toFixed(2)} × real time`;
  }
  getElement("clock").textContent = text;
}

function renderFrame(frame) {
  scene.show(frame.poses, frame.hit_points);
  updateGauges(frame.command, frame.true_value);
  updateClock(frame.time_s);
  const [x, y] = frame.poses.slice(BASE_POSE_OFFSET);
  getElement("position").textContent = `x ${x.toFixed(2)} m, y ${y.toFixed(2)} m`;
  getElement("status").textContent = frame.fallen ? "Fallen" : "";
}

function showSliderValue(slider) {
  const decimals = slider.step === "any" ? 2 : 1;
  document.querySelector(`output[for="${slider.id}"]`).value = slider.valueAsNumber.toFixed(decimals);
}

socket.onopen = () => sendInput();
socket.onclose = ({ reason }) => {
  getElement("status").textContent = reason || "surefoot play has ended";
};
socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  if (message.scene) {
    scene.load(message.scene);
    updateGauges = createGauges(getElement("gauges"), message.gauges);
  } else {
    renderFrame(message);
  }
};

addEventListener("keydown", (event) => {
  const { code } = event;
  const isBound = code in keyInputsByCode || code in PUSH_DIRECTIONS || code === RESET_CODE;
  if (!isBound || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (event.repeat) return;
  if (code in keyInputsByCode) pressedCodes.add(code);
  const push = PUSH_DIRECTIONS[code]?.map((component) => component * getElement("push").valueAsNumber);
  sendInput({ reset: code === RESET_CODE, push_m_s: push });
});
addEventListener("keyup", ({ code }) => {
  if (pressedCodes.delete(code)) sendInput();
});
addEventListener("blur", () => {
  pressedCodes.clear();
  sendInput();
});
for (const select of [getElement("controller"), getElement("terrain")]) {
  select.addEventListener("change", () => {
    sendInput();
    getElement("view").focus();
  });
}
for (const slider of [getElement("push"), ...commandSliders]) {
  showSliderValue(slider);
  slider.addEventListener("input", () => {
    showSliderValue(slider);
    sendInput();
  });
}
getElement("view").focus();

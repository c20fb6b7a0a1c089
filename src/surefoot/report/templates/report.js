// Tabs, and charts and replays that start when they come into view.
"use strict";

const readData = (element) => JSON.parse(element.querySelector("script").textContent);

function drawChart(element) {
  const { data, layout } = readData(element);
  const axis = { automargin: true, gridcolor: "#edf0f3", zerolinecolor: "#ccd2da", ticklabelstandoff: 4 };
  Plotly.newPlot(
    element.querySelector("div"),
    data,
    {
      height: 190,
      margin: { l: 44, r: 8, t: 4, b: 36 },
      font: { family: "system-ui, sans-serif", size: 11, color: "#59616c" },
      showlegend: false,
      ...layout,
      xaxis: { ...axis, ...layout.xaxis, title: { ...layout.xaxis.title, standoff: 4 } },
      yaxis: { ...axis, ...layout.yaxis },
    },
    { displayModeBar: false, responsive: true, doubleClick: "autosize" },
  );
}

function startReplay(element) {
  const replay = readData(element), scene = new Scene(element.querySelector("canvas"));
  const [poses, command, trueValue] = [replay.poses, replay.command, replay.true_value].map(decodeFloat32Array);
  const [button, slider, clock] = element.querySelectorAll("button, input, output");
  const updateGauges = createGauges(element.querySelector(".gauges"), replay.gauges);
  const frameCount = command.length / replay.gauges.length;
  let animationId, startTimeMs;
  scene.load(replay.scene);
  slider.max = frameCount - 1;

  function showFrame() {
    const frame = slider.valueAsNumber, time = (frame + 1) * replay.period_s;
    const getRow = (series) => series.subarray((frame * series.length) / frameCount, ((frame + 1) * series.length) / frameCount);
    scene.show(getRow(poses));
    updateGauges(getRow(command), getRow(trueValue));
    clock.value = `${time.toFixed(2)} s`;
    const isPushed = time >= replay.push_s && time < replay.push_s + 0.5;
    element.querySelector(".event").textContent = time >= (replay.fall_s ?? Infinity) ? "Fallen" : isPushed ? "Pushed" : "";
  }
  function advance(now) {
    slider.value = Math.max(Math.round((now - startTimeMs) / 1000 / replay.period_s), 0) % frameCount;
    showFrame();
    animationId = requestAnimationFrame(advance);
  }
  function setPlaying(isPlaying) {
    cancelAnimationFrame(animationId);
    startTimeMs = performance.now() - 1000 * replay.period_s * slider.valueAsNumber;
    animationId = isPlaying ? requestAnimationFrame(advance) : undefined;
    button.textContent = isPlaying ? "Pause" : "Play";
  }
  button.addEventListener("click", () => setPlaying(!animationId));
  slider.addEventListener("input", () => {
    setPlaying(false);
    showFrame();
  });
  showFrame();
}

const pendingElements = new Set(document.querySelectorAll(".chart, .replay"));

function initialiseElement(element) {
  if (!pendingElements.delete(element)) return;
  if (element.matches(".chart")) drawChart(element);
  else startReplay(element);
}

const observer = new IntersectionObserver((entries) => entries.forEach((entry) => entry.isIntersecting && initialiseElement(entry.target)), {
  rootMargin: "400px",
});
pendingElements.forEach((element) => observer.observe(element));
addEventListener("beforeprint", () => pendingElements.forEach((element) => element.offsetParent && initialiseElement(element)));

for (const bar of document.querySelectorAll("[role=tablist]")) {
  const tabs = [...bar.children], panels = [...bar.parentElement.children].slice(1);
  bar.addEventListener("click", ({ target }) => {
    if (!tabs.includes(target)) return;
    tabs.forEach((tab, i) => {
      tab.ariaSelected = tab === target;
      panels[i].hidden = tab !== target;
    });
  });
}

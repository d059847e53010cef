const slider = document.getElementById("pool");
const pools = [...document.querySelectorAll(".pool")];

function pick() {
  const chosen = slider.valueAsNumber;
  pools.forEach((pool, index) => (pool.hidden = index !== chosen));
  slider.ariaValueText = pools[chosen].dataset.name;
  fill({
    "speedup.pool": { location: Number(pools[chosen].dataset.size) },
    "losses.pool": { top: chosen - 0.46, bottom: chosen + 0.46 },
  });
}

slider.addEventListener("input", pick);
pick();

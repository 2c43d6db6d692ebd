(() => {
  const box = document.getElementById("lightbox");
  const zoom = document.getElementById("zoom");
  const heat = document.getElementById("heat");
  const whole = { side: 1, x: 0, y: 0 };
  let part = whole;

  function draw(scan) {
    const frame = Number(scan.querySelector("input").value);
    const { side, x, y } = box.contains(scan) ? part : whole;
    scan.querySelector("svg").setAttribute("viewBox", `${x} ${frame + y} ${side} ${side}`);
    scan.querySelector(".place").textContent = JSON.parse(scan.dataset.captions)[frame];
  }

  function look(side, x, y) {
    const within = (value) => Math.min(Math.max(value, 0), 1 - side);
    part = { side, x: within(x), y: within(y) };
    draw(box.querySelector(".scan"));
  }

  document.addEventListener("input", ({ target }) => {
    if (target.closest(".scan")) draw(target.closest(".scan"));
  });

  document.addEventListener("click", ({ target }) => {
    const scan = target.closest(".view")?.closest(".scan");
    if (!scan || box.contains(scan)) return;
    box.querySelector(".scan")?.remove();
    box.append(scan.cloneNode(true));
    zoom.value = 1;
    heat.hidden = !scan.querySelector(".heat");
    look(1, 0, 0);
    box.showModal();
  });

  zoom.addEventListener("input", () => {
    const side = 1 / zoom.value;
    look(side, part.x + (part.side - side) / 2, part.y + (part.side - side) / 2);
  });
  heat.addEventListener("input", ({ target }) => box.classList.toggle("cold", !target.checked));
  box.querySelector("button").addEventListener("click", () => box.close());

  let held = null;
  box.addEventListener("pointerdown", (event) => {
    held = event.target.closest(".view") && { ...part, across: event.clientX, down: event.clientY };
  });
  box.addEventListener("pointermove", (event) => {
    if (!held || !event.buttons) return;
    const scale = part.side / box.querySelector("svg").getBoundingClientRect().width;
    look(part.side, held.x + (held.across - event.clientX) * scale, held.y + (held.down - event.clientY) * scale);
  });
  box.addEventListener("wheel", (event) => {
    event.preventDefault();
    box.querySelector(".scan input").valueAsNumber += Math.sign(event.deltaY);
    draw(box.querySelector(".scan"));
  }, { passive: false });
})();

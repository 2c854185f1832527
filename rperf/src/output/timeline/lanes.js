"use strict";

/**
 * Lets a drag across the lanes zoom in, and a double click zoom out.
 * @param {HTMLElement} section
 * @returns {void}
 */
function makeZoomable(section) {
  const pictures = [...section.querySelectorAll("svg")];
  const labels = section.querySelectorAll(".times span");
  if (pictures.length === 0) return;
  const [width, ns] = [pictures[0].viewBox.baseVal.width, Number(section.dataset.ns)];
  const choice = section.appendChild(document.createElement("div"));
  choice.className = "choice";
  let [from, to, anchor] = [0, width, NaN];

  /** @type {(start: number, end: number) => void} */
  const show = (start, end) => {
    [from, to] = [start, Math.max(end, start + 20)];
    pictures.forEach((picture) => picture.setAttribute("viewBox", `${from} -1 ${to - from} 2`));
    [from, to].forEach((x, index) => (labels[index].textContent = `${((x / width) * ns * 1e-6).toFixed(3)} ms`));
  };
  /** @type {(event: PointerEvent) => number[]} */
  const dragged = ({ clientX }) => {
    const { left, right } = pictures[0].getBoundingClientRect();
    return [anchor, Math.min(Math.max(clientX, left), right)].sort((a, b) => a - b);
  };

  for (const picture of pictures) {
    picture.addEventListener("pointerdown", (event) => {
      anchor = event.clientX;
      picture.setPointerCapture(event.pointerId);
    });
    picture.addEventListener("pointermove", (event) => {
      if (isNaN(anchor)) return;
      const [left, right] = dragged(event);
      const [top, bottom] = [pictures[0].getBoundingClientRect().top, labels[0].getBoundingClientRect().top];
      choice.style.cssText = `left:${left}px;width:${right - left}px;top:${top}px;height:${bottom - top}px`;
    });
    picture.addEventListener("pointerup", (event) => {
      const [[left, right], box] = [dragged(event), picture.getBoundingClientRect()];
      const [start, end] = [left, right].map((x) => from + ((x - box.left) / box.width) * (to - from));
      if (right - left > 3) show(start, end);
    });
    picture.addEventListener("lostpointercapture", () => {
      anchor = NaN;
      choice.style.cssText = "";
    });
    picture.addEventListener("dblclick", () => show(0, width));
  }
}

document.querySelectorAll("section.lanes").forEach((section) => {
  if (section instanceof HTMLElement) makeZoomable(section);
});

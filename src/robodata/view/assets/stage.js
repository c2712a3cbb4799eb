// All of an episode's cameras. They are drawn together, and only when each has the row, so they cannot drift apart.

import { make, span } from "./dom.js";
import { Feed } from "./feed.js";

export class Stage {
  onProgress = () => {};

  constructor(number, cameras, label = "") {
    this.tiles = cameras.map((camera, at) => {
      const feed = new Feed(`episodes/${number}/cameras/${at}`, camera, () => this.onProgress());
      const canvas = make("canvas", { width: camera.width, height: camera.height }), problem = make("p", { hidden: true });
      const name = make("figcaption", {}, label && span("arm", label), camera.key.replace("observation.images.", ""));
      const figure = make("figure", { title: "Click to show this camera alone, or all again" }, canvas, name, problem);
      figure.dataset.camera = camera.key;
      return { feed, canvas, problem, figure, aspect: camera.width / camera.height };
    });
  }

  want(rows) {
    for (const { feed } of this.tiles) feed.want(rows);
  }

  retry() {
    for (const { feed } of this.tiles) feed.retry();
  }

  isReady(row) {
    return this.tiles.every(({ feed }) => feed.isSettled(row));
  }

  draw(row) {
    for (const { feed, canvas, problem } of this.tiles) {
      const image = feed.image(row), context = canvas.getContext("2d");
      if (image) context.drawImage(image, 0, 0, canvas.width, canvas.height);
      else context.clearRect(0, 0, canvas.width, canvas.height);
      problem.hidden = Boolean(image);
      if (!image) problem.textContent = feed.error ?? "This camera's images have ended.";
    }
  }

  /** Sizes the cameras to fill a box, in as many lines as make them largest. `only` names one to show alone. */
  fit(box, only) {
    const named = this.tiles.filter(({ figure }) => figure.dataset.camera === only);
    const shown = named.length ? named : this.tiles, gap = parseFloat(getComputedStyle(box).gap);
    const heightWith = (perLine) => {
      const lines = Math.ceil(shown.length / perLine);
      const widest = Math.max(...Array.from({ length: lines }, (_, line) => (
        shown.slice(line * perLine, (line + 1) * perLine).reduce((sum, tile) => sum + tile.aspect, 0))));
      return Math.min((box.clientHeight - gap * (lines - 1)) / lines, (box.clientWidth - gap * perLine) / widest);
    };
    const height = Math.floor(Math.max(...shown.map((_, at) => heightWith(at + 1))));
    for (const tile of this.tiles) {
      tile.figure.hidden = !shown.includes(tile);
      tile.figure.style = `width: ${Math.floor(height * tile.aspect)}px; height: ${height}px`;
    }
  }

  close() {
    for (const { feed } of this.tiles) feed.close();
  }
}

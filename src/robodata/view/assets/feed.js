// One camera's decoded images around the cursor. It is told which rows are wanted next, and decodes them in that order.

import { clamp } from "./dom.js";
import { JpegDecoder } from "./jpeg-decoder.js";
import { PacketDecoder } from "./packet-decoder.js";

const PIXELS_HELD = 20e6;

export class Feed {
  error = null; // why the wanted row cannot be shown
  #images = new Map(); // by the decoder's own numbers, oldest first
  #wanted = [];
  #isBusy = false;
  #abort = new AbortController();

  constructor(address, camera, onProgress) {
    Object.assign(this, { address, camera, onProgress, error: camera.error ?? null });
    this.capacity = clamp(Math.floor(PIXELS_HELD / (camera.width * camera.height)), 24, 120);
    this.#use(camera.packets && "VideoDecoder" in window ? PacketDecoder : JpegDecoder);
  }

  want(rows) {
    this.#wanted = rows.filter((row) => row < this.camera.length);
    if (!this.#isBusy) this.#work();
  }

  /** After an error, lets other rows be tried: a damaged file may be whole further on. */
  retry() {
    this.error = this.camera.error ?? null;
  }

  image(row) {
    return this.#images.get(this.decoder.imageOf(row));
  }

  /** Whether there is nothing more to wait for. */
  isSettled(row) {
    return Boolean(this.error || row >= this.camera.length || this.image(row));
  }

  close() {
    this.#abort.abort();
    this.decoder.close();
    this.#forget(0);
  }

  #use(Decoder) {
    this.decoder?.close();
    this.#forget(0);
    this.decoder = new Decoder(this.address, this.camera, this.#abort.signal, (number, image) => this.#store(number, image));
  }

  async #work() {
    this.#isBusy = true;
    while (!this.error && !this.#abort.signal.aborted) {
      const row = this.#wanted.find((own) => !this.image(own));
      if (row === undefined) break;
      try {
        await this.decoder.advance(this.decoder.imageOf(row));
      } catch (error) {
        // The server can decode whatever the browser cannot, or else knows why not.
        if (this.decoder instanceof PacketDecoder) this.#use(JpegDecoder);
        else this.error = error.message;
        this.onProgress();
      }
    }
    this.#isBusy = false;
  }

  #store(number, image) {
    if (this.#abort.signal.aborted || this.#images.has(number)) return image.close();
    this.#images.set(number, image);
    this.#forget(this.capacity, new Set(this.#wanted.map((row) => this.decoder.imageOf(row))));
    this.onProgress();
  }

  #forget(most, spared = new Set()) {
    for (const [number, image] of this.#images) {
      if (this.#images.size > most && !spared.has(number)) {
        image.close();
        this.#images.delete(number);
      }
    }
  }
}

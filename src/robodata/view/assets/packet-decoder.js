// Decodes a camera's frames from the source's own video file, whose packets it fetches by byte range.
// Each packet is stamped with its frame's number, so a decoded image says which frame it is.

import { getBytes } from "./api.js";
import { lastAtMost } from "./dom.js";

const PACKETS_A_REQUEST = 32;
const KEPT_BEHIND = 12; // frames that are decoded on the way to the wanted one, and kept for stepping back
const MICROSECONDS_A_FRAME = 33_000;
const LONGEST_SIDE = 1920;
const IDLE_DECODER_MS = 100;

export class PacketDecoder {
  #blocks = new Map(); // promises of fetched bytes, by the number of their request
  #run = null; // the packets that are being fed: { start, next, lastShown }
  #wanted = 0;
  #restartedFor = null;
  #wake = () => {};

  constructor(address, camera, signal, deliver) {
    Object.assign(this, { address, signal, deliver, table: camera.packets });
    const scale = Math.min(1, LONGEST_SIDE / Math.max(camera.width, camera.height));
    this.canvas = new OffscreenCanvas(Math.ceil(camera.width * scale), Math.ceil(camera.height * scale));
    const description = Uint8Array.from(atob(this.table.description), (character) => character.charCodeAt(0));
    // A hardware decoder is slow to restart, and holds frames back, which suits neither seeking nor stepping.
    this.config = { codec: this.table.codec, optimizeForLatency: true, hardwareAcceleration: "prefer-software" };
    if (this.table.codec.startsWith("hvc1")) this.config.hardwareAcceleration = "no-preference";
    if (description.length) this.config.description = description;
    this.decoder = new VideoDecoder({ output: (frame) => this.#receive(frame), error: () => this.#wake() });
    this.decoder.ondequeue = () => this.#wake();
  }

  imageOf(row) {
    return this.table.frameOfRow[row];
  }

  /** Takes one step towards delivering a frame. Throws if the browser cannot decode it. */
  async advance(frame) {
    this.#wanted = frame;
    this.#steer(frame);
    const run = this.#run;
    if (run.next === this.table.sizes.length) {
      await this.decoder.flush();
      this.#run = null;
      return;
    }
    const packet = run.next++, data = await this.#bytesOf(packet);
    const type = this.#keyframeBefore(packet) === packet ? "key" : "delta";
    const timestamp = this.table.frameOfPacket[packet] * MICROSECONDS_A_FRAME;
    this.decoder.decode(new EncodedVideoChunk({ type, timestamp, data }));
    do {
      await new Promise((resolve) => setTimeout((this.#wake = resolve), IDLE_DECODER_MS));
    } while (this.decoder.state === "configured" && this.decoder.decodeQueueSize);
  }

  close() {
    if (this.decoder.state !== "closed") this.decoder.close();
  }

  /** No GOP is open, so a keyframe's packet and its frame have the same number. */
  #keyframeBefore(frame) {
    return this.table.keyframes[lastAtMost(this.table.keyframes, frame)];
  }

  /** Goes on feeding packets if the frame is still to come, and else starts again from its keyframe. */
  #steer(frame) {
    const keyframe = this.#keyframeBefore(frame), run = this.#run;
    if (run && frame >= run.start && frame > run.lastShown) {
      if (keyframe > run.next) run.start = run.next = keyframe;
      return;
    }
    if (this.#restartedFor === frame) throw new Error(`the decoder skips frame ${frame}`);
    this.#restartedFor = frame;
    this.decoder.reset();
    this.decoder.configure(this.config);
    this.#run = { start: keyframe, next: keyframe, lastShown: -1 };
  }

  #receive(decoded) {
    const frame = Math.round(decoded.timestamp / MICROSECONDS_A_FRAME);
    if (this.#run) this.#run.lastShown = frame;
    if (frame === this.#restartedFor) this.#restartedFor = null;
    if (frame >= this.#wanted - KEPT_BEHIND) {
      this.canvas.getContext("2d").drawImage(decoded, 0, 0, this.canvas.width, this.canvas.height);
      this.deliver(frame, this.canvas.transferToImageBitmap());
    }
    decoded.close();
  }

  async #bytesOf(packet) {
    const number = Math.floor(packet / PACKETS_A_REQUEST), block = this.#block(number);
    if ((number + 1) * PACKETS_A_REQUEST < this.table.sizes.length) this.#block(number + 1).catch(() => {});
    for (const held of this.#blocks.keys()) if (Math.abs(held - number) > 16) this.#blocks.delete(held);
    const { start, bytes } = await block;
    return new Uint8Array(bytes, this.table.offsets[packet] - start, this.table.sizes[packet]);
  }

  #block(number) {
    if (!this.#blocks.has(number)) {
      const first = number * PACKETS_A_REQUEST, offsets = this.table.offsets.slice(first, first + PACKETS_A_REQUEST);
      const start = Math.min(...offsets), end = Math.max(...offsets.map((offset, at) => offset + this.table.sizes[first + at]));
      const options = { headers: { Range: `bytes=${start}-${end - 1}` }, signal: this.signal };
      this.#blocks.set(number, getBytes(`${this.address}/video`, options).then((bytes) => ({ start, bytes })));
    }
    return this.#blocks.get(number);
  }
}

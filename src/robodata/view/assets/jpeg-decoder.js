// Decodes a camera's frames from the batches of JPEG files that the server encodes on demand.

import { getBytes } from "./api.js";

const BATCHES_HELD = 8;

export class JpegDecoder {
  #batches = new Map(); // promises of the files, by the batch's number

  constructor(address, camera, signal, deliver) {
    Object.assign(this, { address, camera, signal, deliver });
  }

  imageOf(row) {
    return row;
  }

  async advance(row) {
    const { batchFrames, length } = this.camera, number = Math.floor(row / batchFrames);
    const files = await this.#batch(number);
    // Asked for one after another, batches come from one reader on the server, which so never has to seek.
    if ((number + 1) * batchFrames < length) this.#batch(number + 1).catch(() => {});
    this.deliver(row, await createImageBitmap(files[row % batchFrames]));
  }

  close() {}

  #batch(number) {
    if (!this.#batches.has(number)) {
      const files = getBytes(`${this.address}/images/${number}`, { signal: this.signal }).then(filesIn);
      files.catch(() => this.#batches.delete(number));
      this.#batches.set(number, files);
      if (this.#batches.size > BATCHES_HELD) this.#batches.delete(this.#batches.keys().next().value);
    }
    return this.#batches.get(number);
  }
}

/** Each file follows its length in four bytes. */
function filesIn(bytes) {
  const files = [], view = new DataView(bytes);
  for (let at = 0; at < bytes.byteLength; at += 4 + view.getUint32(at)) {
    files.push(new Blob([new Uint8Array(bytes, at + 4, view.getUint32(at))], { type: "image/jpeg" }));
  }
  return files;
}

// Requests to the server. A failure is an Error whose message can be shown as it is.

export async function request(address, options) {
  let response;
  try {
    response = await fetch(`api/${address}`, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The server does not answer. Is robodata view still running?");
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  const message = answer.error ?? `The server failed with status ${response.status}; its terminal says why.`;
  throw Object.assign(new Error(message), { refused: true });
}

export const getJson = async (address, options) => (await request(address, options)).json();
export const getBytes = async (address, options) => (await request(address, options)).arrayBuffer();

/** Fetches float64 columns of `length` values each. */
export async function getColumns(address, length) {
  const values = new Float64Array(await getBytes(address));
  return Array.from({ length: values.length / length }, (_, at) => values.subarray(at * length, (at + 1) * length));
}
